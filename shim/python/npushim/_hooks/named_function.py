"""Finds a function that the user has named as module:Class.method, as soon as it exists."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from types import FrameType
from typing import Any, Callable, NamedTuple

from _npushim_boot import when_imported
from npushim import _launch
from npushim._hooks import patch
from npushim._hooks.step_source import StepSource
from npushim._safety import Guard, say
from npushim._steps import Priority, Steps


class _Wanted(NamedTuple):
    label: str  # As the user wrote it, for messages.
    path: list[str]
    wrap: Callable[[Any, str], None]
    guard: Guard


def install_step_boundary(steps: Steps, setting: str) -> None:
    source = StepSource(steps, Priority.NAMED_FUNCTION, _tidy(setting))

    def wrap(owner: Any, name: str) -> None:
        def repair() -> None:
            # A coroutine's hook would count twice inside itself.
            if not inspect.iscoroutinefunction(getattr(owner, name, None)):
                patch.hook_instances(owner, name, source.counting)

        function = getattr(owner, name)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            say(
                f"NPUD_STEP_FN={source.name} is a generator, so a step lasts from one call to the "
                "next; for exact steps and idle time, specify the function that produces each "
                "value"
            )
            steps.lose_entry(Priority.NAMED_FUNCTION)
        patch.ensure(owner, name, source.counting)
        # A module's function is not hooked again, since its patcher would then not know its own.
        if inspect.isclass(owner):
            steps.repairs.append(repair)
        source.announce()

    install("NPUD_STEP_FN=", setting, wrap, steps.guard)


def _tidy(setting: str) -> str:
    return "".join(setting.split()).strip("'\"")


def install(prefix: str, setting: str, wrap: Callable[[Any, str], None], guard: Guard) -> None:
    """Calls `wrap` with the function's owner and name. `prefix` says where `setting` came from."""
    setting = _tidy(setting)
    if not setting:
        return
    module, _, path = setting.partition(":")
    if module.endswith(".py"):
        module = module[: -len(".py")]
    if not module or not all(part.isidentifier() for part in path.split(".")):
        say(f"{prefix}{setting} is ignored: write it as module:function or module:Class.method")
        return
    attach = functools.partial(
        guard(_attach), _Wanted(prefix + setting, path.split("."), wrap, guard)
    )
    when_imported("__main__" if module in _script_names() else module, attach)


def _script_names() -> set[str]:
    main = sys.modules.get("__main__")
    stem = os.path.splitext(os.path.basename(getattr(main, "__file__", None) or ""))[0]
    return {"__main__", stem, getattr(getattr(main, "__spec__", None), "name", "")}


def _attach(wanted: _Wanted, module: Any) -> None:
    path = wanted.path
    frame = _running_frame(module)
    if not hasattr(module, path[0]) and frame is not None and path[0] in frame.f_code.co_names:
        _attach_once_defined(wanted, module, frame, path[0])
        return
    try:
        owner = functools.reduce(getattr, path[:-1], module)
        if not _can_be_wrapped(getattr(owner, path[-1])):
            raise TypeError(
                f"{path[-1]} is not a function; specify a function, or a method such as forward"
            )
        wanted.wrap(owner, path[-1])
    except (AttributeError, TypeError) as error:
        # A launcher is a __main__ too, and knows nothing of the script's functions.
        if "torch.distributed.run" not in sys.modules and not _launch.read().is_launcher:
            say(f"{wanted.label} is ignored: {error}")


def _can_be_wrapped(target: Any) -> bool:
    """A plain function takes its place, so the job must want nothing of it but calls."""
    if inspect.isroutine(target) or isinstance(target, functools.partial):
        return True
    has_members = inspect.isclass(target) or any(name[0] != "_" for name in dir(target))
    return callable(target) and not has_members


def _running_frame(module: Any) -> FrameType | None:
    """The frame of the module's body, if it is still running: it has just imported a framework."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is vars(module) and frame.f_code.co_name == "<module>":
            return frame
        frame = frame.f_back
    return None


def _attach_once_defined(wanted: _Wanted, module: Any, frame: FrameType, name: str) -> None:
    """Follows the module's body line by line, until the name exists."""
    if sys.gettrace() is not None:
        say(f"{wanted.label} is ignored: a debugger is tracing the module that defines it")
        return

    def ignore_call(*_: Any) -> None:
        return None

    def on_line(_frame: FrameType, event: str, _argument: Any) -> Any:
        if not hasattr(module, name) and event != "return":
            return on_line
        if sys.gettrace() is ignore_call:
            sys.settrace(None)
        frame.f_trace = None
        if hasattr(module, name):
            wanted.guard.run(_attach, wanted, module)
        return None

    frame.f_trace = on_line
    sys.settrace(ignore_call)
