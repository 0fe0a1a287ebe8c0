"""A profiler that records Python's calls takes the one profile hook that each thread has.

So it does not start while the job has a hook, and its stop spares one that the job has set since.
shim/native/profile_hooks.h has the details.
"""

from __future__ import annotations

import sys
from typing import Any, Callable, TypeVar

from npushim import _native
from npushim._backends.base import CaptureError, Profiler

Result = TypeVar("Result")

# On these Pythons, PyTorch also takes the slot of sys.monitoring that cProfile needs.
_monitoring: Any = vars(sys)["monitoring"] if (3, 12) <= sys.version_info < (3, 12, 5) else None
_TOOL_NAME = "PyTorch Profiler"
_PROFILER_SLOT, _SPARE_SLOT = 2, 4


def conflict(profiler: Profiler) -> str | None:
    """Why it cannot start now."""
    if not profiler.traces_python:
        return None
    if not _native.has_profile_hook() and not (
        _monitoring and _monitoring.get_tool(_PROFILER_SLOT)
    ):
        return None
    flag = "--with-stack" if profiler.request.switch("with_stack") else "--with-modules"
    return (
        f"the job has its own profile hook, from cProfile or sys.setprofile, which {flag} would "
        f"remove; capture without {flag}, or try again after the job removes its hook"
    )


def start(profiler: Profiler) -> None:
    if reason := conflict(profiler):
        raise CaptureError(reason)
    if profiler.traces_python:
        _native.start_tracer(profiler.start)
        _move_tool(_PROFILER_SLOT, _SPARE_SLOT)
    else:
        profiler.start()


def stop(profiler: Profiler) -> None:
    if profiler.traces_python and _native.has_lost_tracer():
        profiler.warnings.append(
            "the job set its own profile hook, so its Python calls from then on are not in the "
            "trace, and calls that were in progress appear to last until the trace ends"
        )
    if profiler.traces_python and _native.is_tracer_silenced():
        profiler.warnings.append(
            "the job's thread was late to stop the profiler, so the Python calls end before the "
            "trace does, and calls that were in progress appear to last until the trace ends"
        )
    spare(profiler, profiler.stop)


def spare(profiler: Profiler, end: Callable[[], Result]) -> Result:
    """For any call that may clear the hooks."""
    if not profiler.traces_python:
        return end()
    _move_tool(_SPARE_SLOT, None)
    return _native.stop_tracer(end)


def _move_tool(source: int, target: int | None) -> None:
    """Frees a slot of sys.monitoring, if PyTorch's callback is in it."""
    if _monitoring is None or _monitoring.get_tool(source) != _TOOL_NAME:
        return
    if target is not None and _monitoring.get_tool(target) is not None:
        return
    event = _monitoring.events.CALL
    on_call = _monitoring.register_callback(source, event, None)
    if target is not None:
        _monitoring.use_tool_id(target, _TOOL_NAME)
        _monitoring.register_callback(target, event, on_call)
        _monitoring.set_events(target, event)
    _monitoring.set_events(source, 0)
    _monitoring.free_tool_id(source)
