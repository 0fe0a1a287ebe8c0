"""Makes the shim invisible to torch.compile: no graph break, no guard, no frame of ours compiled."""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any, Callable

from npushim import _native
from npushim._safety import Function, contained

_eval_frame: Any = None
_hidden_code: set[CodeType] = set()


def _never() -> bool:
    return False


def _no_callback(_callback: object) -> None:
    return None


# True only in code that Dynamo is tracing. Look it up through this module at each call.
tracing: Callable[[], bool] = _never
_set_callback: Callable[[object], object] = _no_callback


def attach(torch: Any) -> None:
    """Call once torch is imported. It does not import Dynamo."""
    global _eval_frame, _set_callback, tracing
    _eval_frame = torch._C._dynamo.eval_frame
    _set_callback = _eval_frame.set_eval_frame
    compiler = getattr(torch, "compiler", None)
    tracing = getattr(compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
    for code in _hidden_code:
        _skip(code)


def run_as_is(function: Function) -> Function:
    """Dynamo never compiles this function as a frame of its own; its callees are unaffected."""
    code = function.__code__
    if code not in _hidden_code:
        _hidden_code.add(code)
        if _eval_frame is not None:
            _skip(code)
    return function


@run_as_is
def call_outside(function: Callable[..., None], *args: Any) -> None:
    """Calls `function` with Dynamo off, even from the middle of a compiled function."""
    set_callback = _set_callback
    callback = set_callback(None)
    try:
        function(*args)
    finally:
        set_callback(callback)


class Trigger:
    """Calls a function each time that a compiled graph has run, from inside the traced code.

    Traced code sets `token` to None. Dynamo keeps that out of the graph and replays it afterwards,
    which frees the token, whose finalizer makes the call.
    """

    # Dynamo would keep what it finds in a __dict__ alive.
    __slots__ = ("function", "token")

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = contained(function)
        self.token: _Token | None = _Token(self)


class _Token:
    def __init__(self, trigger: Trigger) -> None:
        self._trigger = trigger

    @run_as_is
    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> object:
        try:
            # The token is also freed when its trigger is collected.
            if not _is_finalizing() and self._trigger.token is None:
                call_outside(self._fire)
        except BaseException as error:
            # It is the job's own, from a signal, and Python would drop it on leaving a finalizer.
            return _native.raise_when_freed(error)
        return None

    def _fire(self) -> None:
        self._trigger.token = _Token(self._trigger)
        self._trigger.function()


def _skip(code: CodeType) -> None:
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        action = _eval_frame._FrameAction
        strategy = _eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
        _eval_frame.set_code_exec_strategy(code, strategy)
    else:
        _eval_frame.skip_code(code)
