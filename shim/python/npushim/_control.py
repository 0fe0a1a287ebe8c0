"""Decides, at each point where the job enters the shim, what the capture has to do."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from typing import Any, Callable, Iterator, Protocol

from npushim import _finish, _native, _process, _safety
from npushim._capture import Capture, is_driving_profiler, listeners
from npushim._fields import unflatten
from npushim._request import Request
from npushim._safety import contained


class Schedule(Protocol):
    """Begins captures of the job's own."""

    next_step: int | None

    def on_boundary(self) -> None: ...


class _ThreadState(threading.local):
    depth = 0  # In _uninterrupted: an interruption can land in the middle of the shim's own code.
    watch: _ThreadEndWatch | None = None


schedules: list[Schedule] = []
before_exit: list[Callable[[], None]] = []

_capture: Capture | None = None
_thread_state = _ThreadState()
# The latest attempt that had to begin again, whose pause counts towards the next.
_discarded: Capture | None = None
# In a forked child, freeing the parent's profiler would stop it, and touch the parent's files.
_inherited: list[Capture] = []


@contained
def on_boundary() -> None:
    _act(at_boundary=True)
    if schedules and _process.backend.is_safe_point():
        for schedule in list(schedules):
            schedule.on_boundary()


@contained
def on_interrupt() -> None:
    if _thread_state.depth == 0 and _process.backend.can_interrupt():
        _act(at_boundary=False)


def on_count_set() -> None:
    """A new count is a place to begin, but does not end a step."""
    if _capture is None:
        _act(at_boundary=True)


def on_renumbering(reason: str) -> None:
    """Another source's count takes over, so a capture of steps would mix two kinds of them."""
    capture = _capture
    # A block of the job's own has begun at its entry, and not at a step of the old source.
    if capture and capture.request.iterations and (capture.steps or not capture.request.is_own):
        end_early(reason, here=_process.backend.is_safe_point())


@contained
def at_exit() -> None:
    _finish.exiting = True
    reason = "the job exited before the capture could be stopped and written"
    try:
        for callback in before_exit:
            callback()
        stopped = end_early("the job exited", ends_open_ended=True)
        _finish.wait_for_writers()
        _finish.wait_for_parsers()
        if stopped and not _finish.is_writing():
            reason = f"the job exited at step {_native.current_step()}, before the capture began"
    finally:
        _native.close(reason)  # Also after Ctrl-C: its thread must not enter a dying interpreter.
    tell_listeners()


def active_capture() -> Capture | None:
    return _capture


def is_off() -> bool:
    return _safety.stood_down or _finish.exiting


def tell_listeners() -> None:
    for listener in list(listeners.values()):
        listener()


def set_alarm() -> None:
    steps = [schedule.next_step for schedule in schedules if schedule.next_step is not None]
    _native.set_alarm(min(steps, default=-1))


def arm_own(request: list[str], begin_here: bool) -> str:
    """Returns the reason for a refusal, or "". To begin here, it waits for the previous writer."""
    if not begin_here:
        return unflatten(_native.arm(request, False)).get("error", [""])[0]
    if _process.backend.is_capturing_graph():
        return "a profiler cannot start while a graph is being captured"
    began = time.perf_counter()
    _finish.wait_for_writers()
    with _uninterrupted():
        answer = _native.arm(request, True)
        if answer[:1] == ["error"]:
            return answer[1]
        _begin_claimed(answer, at_boundary=True, pause_s=time.perf_counter() - began)
    return ""


@contained
def end_own(capture_id: str, reason: str) -> bool:
    """Ends that capture if it has not ended. Returns whether its profiler is off."""
    capture, backend = _capture, _process.backend
    if capture is not None and capture.request.id == capture_id:
        # One that began inside a call of backward can end in the same.
        is_nested = backend.is_in_backward() and not capture.began_in_backward
        here = not is_nested and not backend.is_capturing_graph()
        return end_early(reason, ends_open_ended=True, here=here)
    if unflatten(_native.report(capture_id)).get("state") == ["armed"]:
        _native.request_stop(capture_id, "partial", f"{reason} before the capture began")
        tell_listeners()
    return True


def drop_if_empty(capture_id: str) -> bool:
    """Discards that capture if it is running and holds no whole step."""
    capture = _capture
    if capture is None or capture.request.id != capture_id or capture.steps:
        return False
    if capture.thread != threading.get_ident():
        return False
    with _uninterrupted():
        if _capture is not capture:
            return False
        capture.discard()
    listeners.pop(capture_id, None)
    capture.report(state="cancelled")
    return True


def after_fork_in_child() -> None:
    global _capture
    inherited, _capture = _capture, None
    schedules.clear()
    listeners.clear()
    _finish.after_fork_in_child()
    if inherited is not None and inherited.profiler is not None:
        _inherited.append(inherited)
        inherited.profiler.silence_in_child()
        _process.obstacles["fork"] = "the process was forked during a capture, and cannot run one"


def _act(at_boundary: bool) -> None:
    capture = _capture
    if capture is not None and capture.thread != threading.get_ident():
        if at_boundary:
            capture.report(warning="steps that ran on other threads are not in the trace")
        return
    if not _process.backend.is_safe_point():
        if capture is not None and at_boundary:
            capture.report(
                warning="a step ended inside backward or a graph capture, so the trace has it "
                "under one label with the next"
            )
        return
    with _uninterrupted():
        if _capture is not capture:
            return  # An interruption, or another thread, has just acted.
        if capture is None:
            _begin(at_boundary)
        elif capture.is_overtaken:
            _retire(capture)
        elif capture.on_boundary() if at_boundary else capture.stop_is_requested():
            _end(capture)
            if capture.state == "restart":
                _begin(at_boundary)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Every call into the profiler is inside this. Read `_capture` again after entering."""
    _thread_state.depth += 1
    try:
        yield
    finally:
        if (
            _capture is not None
            and _capture.profiler is None
            and _capture.thread == threading.get_ident()
        ):
            _forget()
        _thread_state.depth -= 1


def _begin(at_boundary: bool) -> None:
    claimed = _native.claim(at_boundary)
    if claimed:
        _begin_claimed(claimed, at_boundary)


def _begin_claimed(claimed: list[str], at_boundary: bool, pause_s: float = 0) -> None:
    global _capture
    capture = _capture = Capture(Request(claimed))
    capture.pause_s = pause_s
    if _discarded is not None and _discarded.request.id == capture.request.id:
        capture.pause_s += _discarded.pause_s
    _run_first_at_exit()
    if capture.thread != threading.main_thread().ident:
        _thread_state.watch = _ThreadEndWatch(capture)
    capture.begin(at_boundary)


def _end(capture: Capture) -> None:
    global _discarded
    try:
        has_data = capture.end()
    finally:
        _forget()
    _discarded = capture if capture.state == "restart" else None
    if has_data:
        _finish.write(capture)


def _retire(capture: Capture) -> None:
    """Stopping ours now would stop the job's profiler, so it waits until that one has ended."""
    if _process.JOB_PROFILER not in _process.obstacles:
        capture.abandon("failed", "the job's own profiler, on another thread, took over from it")


def _forget() -> None:
    global _capture
    capture, _capture = _capture, None
    if capture is not None:
        capture.stopped.set()


def end_early(reason: str, ends_open_ended: bool = False, here: bool = True) -> bool:
    """Returns whether the profiler is off. If not, its thread stops it at its next safe point."""
    capture = _capture
    if capture is None:
        return True
    is_whole = ends_open_ended and capture.request.is_open_ended
    stop = ("done", "") if is_whole else ("partial", reason)
    if capture.thread != threading.get_ident() or not here:
        _native.request_stop(capture.request.id, *stop)
        return False
    with _uninterrupted():
        if _capture is capture:
            _native.request_stop(capture.request.id, *stop)
            capture.stop_is_requested()
            _end(capture)
    return True


def _run_first_at_exit() -> None:
    # Handlers run newest first, and the frameworks' own shut their devices down.
    atexit.unregister(at_exit)
    atexit.register(at_exit)
    # A multiprocessing child leaves through os._exit, which runs only these finalizers.
    multiprocessing: Any = sys.modules.get("multiprocessing")
    if multiprocessing is not None and multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _at_child_exit, exitpriority=100)


def _at_child_exit() -> None:
    # Its other threads may go on training after this.
    if _capture is None or _capture.thread == threading.get_ident():
        at_exit()


class _ThreadEndWatch:
    """Freed as its thread ends: the last chance to stop a profiler that the thread started."""

    def __init__(self, capture: Capture) -> None:
        self._id = capture.request.id

    @contained
    def __del__(self) -> None:
        capture = _capture
        if capture is None or capture.request.id != self._id or capture.pid != os.getpid():
            return
        if capture.thread == threading.get_ident():
            end_early("the thread that was stepping ended")


def _turn_profiler_off() -> None:
    """Once the shim has stood down. Only the capture's own thread can, and only at a safe point."""
    capture = _capture
    if capture is None or capture.profiler is None:
        _native.set_alarm(-1)
        return
    _native.set_alarm(0)
    is_its_turn = capture.thread == threading.get_ident() and not is_driving_profiler()
    if is_its_turn and _process.backend.is_safe_point():
        capture.turn_off()


_safety.after_standing_down.append(_turn_profiler_off)
