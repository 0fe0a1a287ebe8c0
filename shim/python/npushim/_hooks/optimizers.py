"""Counts iterations from PyTorch optimizers.

The boundary is after the outermost step() has returned. PyTorch's own post-step hook runs inside
the Optimizer.step range, where a boundary would nest the trace's ranges wrongly.
"""

from __future__ import annotations

import functools
import gc
import inspect
import sys
import threading
import weakref
from types import FrameType
from typing import Any, Callable, Hashable

from npushim import _compiler, _native
from npushim._backends.pytorch import PyTorch
from npushim._hooks import patch
from npushim._private import torch as private
from npushim._rounds import Rounds
from npushim._safety import Guard, callback, contained
from npushim._steps import Priority, Steps

_PRIORITY = Priority.OPTIMIZER
# How many of an optimizer's first steps are checked for who called them.
_EXAMINED_STEPS = 64
# Functions that step an optimizer only to make it allocate its state.
_SET_UP_FUNCTIONS = ("__init__", "load_state_dict", "_init_optim_state")


class _ThreadState(threading.local):
    inner: Any = None  # The optimizer that last stepped inside the outermost one.


class _Known:
    """An optimizer that has been built or has stepped."""

    def __init__(self, optimizer: Any, on_free: Callable[..., None]) -> None:
        self.watch = weakref.ref(optimizer, on_free)
        self.name = f"{type(optimizer).__name__}.step"
        self.key: Hashable = object()  # An optimizer that replaces another takes over its key.
        self.steps = 0
        self.built_at_step = _native.current_step()
        self.forward_work = private.sequence_number()  # It grows with each recorded operator.
        self.parameters: set[int] = set()


class _InBackward:
    """Optimizers that gradient hooks step. Together they stand for one, which steps as backward
    returns: a profiler cannot start or stop inside it."""

    def __init__(self, backend: PyTorch, guard: Guard, count: Callable[[Hashable], None]) -> None:
        self.guard = guard
        self._backend = backend
        self._count = count
        self._is_watching = False
        self._has_stepped = False

    def note_step(self) -> None:
        self._has_stepped = True
        if not self._is_watching:
            self._is_watching = True
            patch.replace(self._backend.torch.autograd, "backward", self._watching)
            self._count(self)  # This call of backward began unwatched.

    def _watching(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        @_compiler.run_as_is
        def call(*args: Any, **kwargs: Any) -> Any:
            result = backward(*args, **kwargs)
            if not _compiler.tracing():
                _compiler.call_outside(self._after_backward)
            return result

        return call

    @contained
    def _after_backward(self) -> None:
        if self._has_stepped and not self._backend.is_in_backward():
            self._has_stepped = False
            self._count(self)


class Optimizers:
    def __init__(self, steps: Steps, backend: PyTorch) -> None:
        self.guard = steps.guard
        self._steps = steps
        self._backend = backend
        self._in_backward = _InBackward(backend, self.guard, self._count_round)
        self._thread = _ThreadState()
        self._rounds = Rounds()
        self._known: dict[int, _Known] = {}  # By id, since a subclass may be unhashable.
        self._holder_of_key: dict[Hashable, _Known] = {}
        self._wrappers: list[weakref.ref[type]] = []  # Classes whose step() steps an optimizer.
        self._last_forward_work = -1
        # Of the first optimizer. It stands for steps whose optimizer is not known.
        self._first_name = ""

    @contained
    def install(self) -> None:
        torch = self._backend.torch
        # PyTorch calls this for every optimizer that is built, copied or unpickled.
        base, name = private.patch_step_function.place()
        if base is None:
            base, name = torch.optim.Optimizer, "__init__"
        patch.replace(base, name, self._adopting)
        self._hook_scalers(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler))

    def _adopting(self, original: Callable[..., None]) -> Callable[..., None]:
        adopt = self._adopt

        def call_and_adopt(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            original(optimizer, *args, **kwargs)
            _compiler.call_outside(adopt, optimizer)

        return call_and_adopt

    def _hook_scalers(self, base: Any) -> None:
        """torch_npu's scalers, among others, override step() and call nothing of their base."""

        @self.guard
        def repair() -> None:
            for scaler in patch.family(base):
                if "step" in vars(scaler):
                    patch.ensure(scaler, "step", self._counting_scaler)

        def on_subclass(scaler: Any, /, **keywords: Any) -> None:
            super(base, scaler).__init_subclass__(**keywords)
            repair()

        base.__init_subclass__ = classmethod(on_subclass)
        self._steps.repairs.append(repair)
        repair()

    @contained
    def adopt_existing(self) -> None:
        """For a shim that is switched on after the job has built its optimizers."""
        if not private.may_have_optimizers():
            return
        base = self._backend.torch.optim.Optimizer
        for optimizer in [item for item in gc.get_objects() if issubclass(type(item), base)]:
            self._adopt(optimizer)
            # A scheduler has put a wrapper of the old method on the instance.
            if "step" in vars(optimizer):
                counting = functools.partial(self._counting, bound=weakref.ref(optimizer))
                patch.replace(optimizer, "step", counting)

    @contained
    def _adopt(self, optimizer: Any) -> None:
        patch.ensure(type(optimizer), "step", self._counting)
        self._steps.repair_hooks()
        name = self._remember(optimizer).name
        self._first_name = self._first_name or name
        self._steps.announce(_PRIORITY, name)
        self._steps.connection.qualify(self._backend)

    def _remember(self, optimizer: Any) -> _Known:
        # It may run so late in the exit that this module's variables are gone.
        address, all_known, set_steady = id(optimizer), self._known, _native.set_steady

        def forget(_watch: object) -> None:
            all_known.pop(address, None)
            set_steady(None)  # Another object may get that address.

        known = all_known[address] = _Known(optimizer, callback(forget))
        return known

    def _counting_scaler(self, inner: Callable[..., Any]) -> Callable[..., Any]:
        return self._counting(inner, is_scaler=True)

    def _counting(
        self,
        inner: Callable[..., Any],
        bound: Callable[[], Any] | None = None,
        is_scaler: bool = False,
    ) -> Callable[..., Any]:
        trigger = _compiler.Trigger(lambda: self._on_compiled_step(inner))

        @_compiler.run_as_is
        def after(args: tuple[Any, ...], kwargs: dict[str, Any], depth: int) -> None:
            if is_scaler:  # An update that the scaler skips is still an iteration.
                stepped = args[1] if len(args) > 1 else kwargs.get("optimizer")
            else:
                stepped = args[0] if bound is None else bound()
            _compiler.call_outside(self._on_step, stepped, depth)

        call = _native.optimizer_call(inner, after)

        @_compiler.run_as_is
        def step(*args: Any, **kwargs: Any) -> Any:
            if _compiler.tracing():
                result = inner(*args, **kwargs)
                trigger.token = None
                return result
            return call(args, kwargs)

        return step

    @contained
    def _on_compiled_step(self, function: Callable[..., Any]) -> None:
        if _native.optimizer_depth() == 0:
            self._count_round(function)

    def _count_round(self, key: Hashable) -> None:
        _native.set_steady(None)
        self._steps.count_several(self._rounds.step(key), _PRIORITY, self._first_name)

    @contained
    def _on_step(self, stepped: Any, depth: int) -> None:
        if self._steps.is_enclosed(_PRIORITY):
            return
        if self._backend.is_in_backward():
            self._in_backward.note_step()
            return
        is_wrapper = any(each() in type(stepped).__mro__ for each in self._wrappers)
        if depth > 0:
            if not is_wrapper:
                self._thread.inner = id(stepped)
            return
        inner, self._thread.inner = self._thread.inner, None
        if is_wrapper and inner is None:
            return  # It is accumulating gradients.
        known = self._known.get(inner if is_wrapper else id(stepped)) or self._known.get(inner)
        known = known or self._remember(stepped)
        if known.steps < _EXAMINED_STEPS and not self._is_iteration(known, stepped):
            return
        name = f"{type(stepped).__name__}.step" if is_wrapper else known.name
        self._steps.count_several(self._rounds.step(known.key), _PRIORITY, name)
        # From here on each of its steps would only count one, which the native part does by itself.
        is_plain = inner is None and not is_wrapper and known.steps >= _EXAMINED_STEPS
        if is_plain and self._rounds.has_only(known.key) and self._steps.only_counts(_PRIORITY):
            _native.set_steady(stepped)

    def _is_iteration(self, known: _Known, stepped: Any) -> bool:
        """Examines one of an optimizer's first steps."""
        forward_work = private.sequence_number()
        follows_a_step = forward_work == self._last_forward_work
        self._last_forward_work = forward_work
        if known.steps == 0 and forward_work == known.forward_work and _is_setting_up():
            return False
        caller = _enclosing_step_frame()
        if caller is not None and _seen_before(caller) and follows_a_step:
            # One call of a wrapper's step() has stepped twice, with no forward pass between.
            self._adopt_wrapper(caller)
            return False
        if known.steps == 0:
            self._take_key(known, stepped)
            self._steps.connection.qualify(self._backend)
        known.steps += 1
        return True

    def _take_key(self, known: _Known, optimizer: Any) -> None:
        """An optimizer that arrives late, for the parameters of one in use, replaces that one."""
        groups = getattr(optimizer, "param_groups", ())
        known.parameters = {id(parameter) for group in groups for parameter in group["params"]}
        if known.built_at_step > 0 or _native.current_step() > 1:
            alive = set(self._known.values())
            for key in reversed(self._rounds.in_use()):
                holder = self._holder_of_key.get(key)
                if holder and (holder.parameters & known.parameters or holder not in alive):
                    holder.key, known.key = known.key, holder.key
                    break
        self._holder_of_key[known.key] = known

    def _adopt_wrapper(self, frame: FrameType) -> None:
        owner = type(frame.f_locals["self"])
        if inspect.isfunction(inspect.getattr_static(owner, "step", None)):
            self._wrappers = [each for each in self._wrappers if each() not in (None, owner)]
            self._wrappers.append(weakref.ref(owner))
            patch.ensure(owner, "step", self._counting)


def _callers() -> list[FrameType]:
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("npushim."):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _is_setting_up() -> bool:
    return any(frame.f_code.co_name in _SET_UP_FUNCTIONS for frame in _callers())


def _enclosing_step_frame() -> FrameType | None:
    """The nearest caller that is a method named step."""
    for frame in _callers():
        if frame.f_code.co_name == "step" and frame.f_code.co_varnames[:1] == ("self",):
            return frame
    return None


def _frame_mark(*_: Any) -> None:
    return None


def _seen_before(frame: FrameType) -> bool:
    """Marks the frame itself: a reference would keep its tensors alive, and its id is reused."""
    seen = frame.f_trace is not None
    if not seen:
        frame.f_trace = _frame_mark
    return seen
