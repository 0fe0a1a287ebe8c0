"""The capture feature. It decides what has to happen at each point where the job enters the shim."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from typing import Any, Callable, Iterator, Protocol

from npushim import _native, _profile_hooks
from npushim._backends.base import CaptureError, Profiler
from npushim._capture import Capture
from npushim._connection import Connection, Feature
from npushim._native import ARMED, CANCELLED, DONE, FAILED, PARTIAL
from npushim._request import COMMON_OPTIONS, Request
from npushim._safety import contained, say
from npushim._writers import Writers

JOB_PROFILER = "the job's profiler"
OVERTAKEN = (
    "the job started its own profiler on another thread or inside backward, which took over from "
    "this capture"
)
_EXIT_VARIABLE = "NPUD_MAX_EXIT_DELAY"
_DEFAULT_EXIT_DELAY_S = 8.0
# How long the exit waits for another thread to begin its profiler's stop.
_EXIT_PATIENCE_S = 1
# How long a capture of the job's own waits for a previous writer that has stopped running.
_OWN_PATIENCE_S = 5


class Schedule(Protocol):
    """Begins captures of the job's own."""

    next_step: int | None

    def on_boundary(self) -> None: ...


class _ThreadState(threading.local):
    depth = 0  # In _uninterrupted: an interruption can land in the middle of the shim's own code.
    watch: _ThreadEndWatch | None = None


class Captures(Feature):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, "capture", "capturing")
        self.active: Capture | None = None
        self.writers = Writers(self.guard)
        self.is_exiting = False
        self.schedules: list[Schedule] = []
        self.before_exit: list[Callable[[], None]] = []
        # By capture id: called after each change of state.
        self.listeners: dict[str, Callable[[], None]] = {}
        # Why no capture can run now, by the name of whatever set it.
        self.obstacles: dict[str, str] = {}
        self._thread = _ThreadState()
        self._turn = threading.RLock()  # For a capture that any thread may drive.
        # The latest attempt that had to begin again, whose pause counts towards the next.
        self._discarded: Capture | None = None
        # In a forked child, freeing the parent's profiler would stop it, and touch its files.
        self._inherited: list[Capture] = []

    @property
    def is_off(self) -> bool:
        return not self.guard.is_on or self.is_exiting

    def is_driving_profiler(self) -> bool:
        """Tells the shim's own calls into a profiler from the job's."""
        capture = self.active
        if capture is None or (capture.request.all_threads and self._thread.depth == 0):
            return False
        return capture.is_on_this_thread and capture.is_driving

    def facts(self) -> _native.Facts:
        backend = self.connection.backend
        facts = backend.facts()
        facts["confines_output"] = True
        facts["obstacle"] = self._obstacle()
        facts["options"] = [*COMMON_OPTIONS, *backend.options()]
        return facts

    def facts_while_off(self) -> _native.Facts:
        return {"confines_output": True, "obstacle": self.guard.failure}

    def while_off(self) -> None:
        """Only the capture's own thread can turn the profiler off, and only at a safe point."""
        capture = self.active
        is_recording = capture is not None and capture.profiler is not None
        _native.set_alarm(0 if is_recording else -1)
        is_its_turn = capture is not None and capture.is_on_this_thread and not capture.is_driving
        if capture and is_recording and is_its_turn and self.connection.backend.is_safe_point():
            capture.turn_off()

    def after_fork_in_child(self) -> None:
        inherited, self.active = self.active, None
        self.schedules.clear()
        self.listeners.clear()
        self.writers = Writers(self.guard)
        self._turn = threading.RLock()
        self.is_exiting = False
        if inherited is not None and inherited.profiler is not None:
            self._inherited.append(inherited)
            _profile_hooks.spare(inherited.profiler, inherited.profiler.silence_in_child)
            self.obstacles["fork"] = "the process was forked during a capture, and cannot run one"

    def at_exit(self) -> None:
        began, was_exiting, self.is_exiting = time.monotonic(), self.is_exiting, True
        for callback in self.before_exit:
            callback()
        limit_s = (
            _exit_limit_s() if (self.active or self.writers.is_busy) and not was_exiting else 0
        )
        capture = self.active
        if (
            capture
            and _limit_exit(capture, "the job exited", limit_s)
            and capture.is_on_this_thread
        ):
            with self._uninterrupted():
                capture.drop()
        is_stopped = self.end_early("the job exited", ends_open_ended=True)
        if capture and not is_stopped and not was_exiting:
            is_stopped = _await_stop(capture)
        self.writers.wait_at_exit(began + limit_s)
        if not is_stopped:
            reason = "the job exited before the capture could be stopped and written"
        elif self.writers.is_busy:
            reason = f"the job exited, and the trace was not written within {_name_limit(limit_s)}"
        else:
            reason = f"the job exited at step {_native.current_step()}, before the capture began"
        _native.fail_capture(reason)
        self.tell_listeners()

    @contained
    def on_boundary(self) -> None:
        # An engine may be about to wait for its next request, for any length of time.
        waits = self.active is None and self.connection.place.is_engine
        if not (waits and _native.is_between_steps()):
            self._act(at_boundary=True)
        if self.schedules and self.connection.backend.is_safe_point():
            for schedule in list(self.schedules):
                schedule.on_boundary()

    @contained
    def on_interrupt(self) -> None:
        backend = self.connection.backend
        if self._thread.depth == 0 and backend.can_interrupt():
            with backend.outside_compilation() as is_outside:
                if is_outside:
                    self._act(at_boundary=False)

    @contained
    def on_entry(self) -> None:
        """A step begins here, and not where the one before it has ended."""
        if self.active is None:
            self._act(at_boundary=True, at_entry=True)
        capture = self.active
        if capture and capture.is_on_this_thread and self.connection.backend.is_safe_point():
            with self._uninterrupted():
                if self.active is capture:
                    capture.on_entry()

    @contained
    def on_work(self) -> None:
        """Where work that is no step begins or ends. The thread may be out of reach in between."""
        if self._thread.depth == 0:
            self._act(at_boundary=False)

    def on_description(self, label: Callable[[], str]) -> None:
        if self.active is not None:
            self.guard.run(self._describe, self.active, label)

    def _describe(self, capture: Capture, label: Callable[[], str]) -> None:
        if capture.is_on_this_thread and self.connection.backend.is_safe_point():
            with self._uninterrupted():
                if self.active is capture:
                    capture.describe_step(label())

    @contained
    def on_count_set(self) -> None:
        """A new count is a place to begin, but does not end a step."""
        if self.active is None:
            self._act(at_boundary=True)

    @contained
    def on_renumbering(self, reason: str) -> None:
        """Another source's count takes over, so a capture of steps would mix two kinds of them."""
        capture = self.active
        # A block of the job's own has begun at its entry, and not at a step of the old source.
        if capture and capture.request.iterations and (capture.steps or not capture.request.is_own):
            self.end_early(reason, here=self.connection.backend.is_safe_point())

    @contained
    def on_thread_end(self) -> None:
        """The job may well be waiting for the capture's thread, to save a checkpoint and exit."""
        event = "the thread that was running the steps ended"
        if self.active is not None:
            _limit_exit(self.active, event, _exit_limit_s())
        self.end_early(event)

    @contained
    def on_late_step(self) -> None:
        if self.active is not None:
            self.active.warn(
                "the job changed its optimizers, so a step was recognised late: one step's label "
                "covers two iterations, and the next covers none; capture again"
            )

    def on_uncounted_step(self) -> None:
        """With no more boundaries, this is the only way into a thread other than the main one."""
        if self.active is not None and self.guard.is_on:
            self.on_interrupt()

    def set_obstacle(self, source: str, reason: str | None) -> None:
        if reason is None:
            self.obstacles.pop(source, None)
        else:
            self.obstacles[source] = reason
        self.connection.publish()

    def tell_listeners(self) -> None:
        for listener in list(self.listeners.values()):
            listener()

    def set_alarm(self) -> None:
        steps = [each.next_step for each in self.schedules if each.next_step is not None]
        _native.set_alarm(min(steps, default=-1))

    def begin_own(self, arm: Callable[[], _native.Request | None]) -> None:
        """Waits for the previous writer, and begins what `arm` claims. A refusal is a Problem."""
        if self.connection.backend.is_capturing_graph():
            raise CaptureError("a profiler cannot start while a graph is being captured")
        began = time.perf_counter()
        self.writers.wait(_OWN_PATIENCE_S)
        with self._uninterrupted():
            self._begin(arm(), at_boundary=True, pause_s=time.perf_counter() - began)

    @contained
    def end_own(self, capture_id: str, reason: str) -> bool:
        """Ends that capture if it has not ended. Returns whether its profiler is off."""
        capture, backend = self.active, self.connection.backend
        if capture is not None and capture.id == capture_id:
            # One that began inside a call of backward can end in the same.
            is_nested = backend.is_in_backward() and not capture.began_in_backward
            here = not is_nested and not backend.is_capturing_graph()
            return self.end_early(reason, ends_open_ended=True, here=here)
        report = _native.report(capture_id)
        if report is not None and report.state == ARMED:
            _native.request_stop(capture_id, PARTIAL, f"{reason} before the capture began")
            self.tell_listeners()
        return True

    @contained
    def end_early(self, reason: str, ends_open_ended: bool = False, here: bool = True) -> bool:
        """Returns whether the profiler is off. If not, its thread stops it at its next safe point."""
        capture = self.active
        if capture is None:
            return True
        is_whole = ends_open_ended and capture.request.is_open_ended
        stop = (DONE, "") if is_whole else (PARTIAL, reason)
        if not capture.is_on_this_thread or not here:
            _native.request_stop(capture.id, *stop)
            return False
        with self._uninterrupted():
            if self.active is capture:
                _native.request_stop(capture.id, *stop)
                capture.has_to_stop()
                self._end(capture)
        return True

    def drop_if_empty(self, capture_id: str) -> bool:
        """Discards that capture if it is running and holds no whole step."""
        capture = self.active
        if (
            not capture
            or capture.id != capture_id
            or capture.steps
            or not capture.is_on_this_thread
        ):
            return False
        with self._uninterrupted():
            if self.active is not capture:
                return False
            capture.discard()
        self.listeners.pop(capture_id, None)
        _native.end(capture_id, CANCELLED, "")
        return True

    def _obstacle(self) -> str | None:
        if os.environ.get("MS_PROFILER_OPTIONS", "").strip():
            return (
                "MS_PROFILER_OPTIONS is set, so the job is already being profiled; start the job "
                "without that variable"
            )
        return next(iter(self.obstacles.values()), None) or self.connection.backend.obstacle()

    def _create_profiler(self, request: Request) -> Profiler:
        if obstacle := self._obstacle():
            raise CaptureError(obstacle)
        return self.connection.backend.create(request, self.connection.rank)

    def _act(self, at_boundary: bool, at_entry: bool = False) -> None:
        capture = self.active
        if capture is not None and not capture.is_on_this_thread:
            if at_boundary:
                capture.warn("steps that ran on other threads are not in the trace")
            return
        if not self.connection.backend.is_safe_point():
            if capture is not None and at_boundary:
                capture.warn(
                    "a step ended inside backward or a graph capture, so the trace has that step "
                    "and the next step under one label"
                )
            return
        with self._uninterrupted():
            if self.active is not capture:
                return  # An interruption, or another thread, has just acted.
            if capture is None:
                self._begin(_native.claim(at_boundary, at_entry), at_boundary)
            elif capture.is_overtaken:
                # Stopping ours now would stop the job's profiler, so it waits for that one's end.
                if JOB_PROFILER in self.obstacles:
                    _native.set_profiler_aside()
                else:
                    capture.abandon(FAILED, OVERTAKEN)
            elif capture.on_boundary() if at_boundary else capture.has_to_stop():
                self._end(capture)
                if capture.restarts:
                    self._begin(_native.claim(at_boundary), at_boundary)

    @contextlib.contextmanager
    def _uninterrupted(self) -> Iterator[None]:
        """Every call into the profiler is inside this. Read `active` again after entering."""
        self._thread.depth += 1
        with self._turn:
            try:
                yield
            finally:
                capture = self.active
                if capture is not None and capture.profiler is None and capture.is_on_this_thread:
                    self._forget()
                self._thread.depth -= 1

    def _begin(
        self, claimed: _native.Request | None, at_boundary: bool, pause_s: float = 0
    ) -> None:
        if claimed is None:
            return
        request = Request(claimed, self.connection.place.role)
        capture = self.active = Capture(request, self.listeners.get(claimed.capture))
        capture.began_in_backward = self.connection.backend.is_in_backward()
        capture.pause_s = pause_s
        if self._discarded is not None and self._discarded.id == capture.id:
            capture.pause_s += self._discarded.pause_s
        self._run_first_at_exit()
        if threading.get_ident() != threading.main_thread().ident and not request.all_threads:
            self._thread.watch = _ThreadEndWatch(self, capture.id)
        capture.begin(self._create_profiler, at_boundary)

    def _end(self, capture: Capture) -> None:
        try:
            if capture.stop():
                self.writers.write(capture)
        finally:
            self._forget()
        self._discarded = capture if capture.restarts else None

    def _forget(self) -> None:
        capture, self.active = self.active, None
        if capture is not None:
            capture.stopped.set()

    def _run_first_at_exit(self) -> None:
        # Handlers run newest first, and the frameworks' own shut their devices down.
        atexit.unregister(self.connection.at_exit)
        atexit.register(self.connection.at_exit)
        # A multiprocessing child leaves through os._exit, which runs only these finalizers.
        multiprocessing: Any = sys.modules.get("multiprocessing")
        if multiprocessing is not None and multiprocessing.parent_process() is not None:
            multiprocessing.util.Finalize(None, self._at_child_exit, exitpriority=100)

    def _at_child_exit(self) -> None:
        # Its other threads may go on training after this.
        if self.active is None or self.active.is_on_this_thread:
            self.connection.at_exit()


def _exit_limit_s() -> float:
    try:
        return _native.parse_seconds(os.environ.get(_EXIT_VARIABLE) or str(_DEFAULT_EXIT_DELAY_S))
    except _native.Problem as problem:
        say(f"{_EXIT_VARIABLE} is ignored: {problem}")
        return _DEFAULT_EXIT_DELAY_S


def _name_limit(limit_s: float) -> str:
    return f"the limit of {limit_s:g} s, which {_EXIT_VARIABLE} sets"


def _limit_exit(capture: Capture, event: str, limit_s: float) -> bool:
    """Marks the capture to be dropped if saving it would take too long. Returns whether it is."""
    cost = _native.estimate()
    # The write can be given up at the limit. The stop cannot, so it gets a margin.
    delay_s = cost.stop_s + max(cost.stop_s, cost.write_s)
    if delay_s > limit_s and not capture.request.awaits_data:
        capture.drop_reason = (
            f"{event}, and saving the trace could have delayed it for {delay_s:.1f} s, which is "
            f"over {_name_limit(limit_s)}"
        )
    return bool(capture.drop_reason)


def _await_stop(capture: Capture) -> bool:
    """PyTorch aborts the process if the exit ends a daemon thread that is inside one of its calls."""
    while _native.wait(capture.stopped.wait, _EXIT_PATIENCE_S) is False and capture.is_driving:
        pass
    return capture.stopped.is_set()


class _ThreadEndWatch:
    """Freed as its thread ends: the last chance to stop a profiler that the thread started."""

    def __init__(self, captures: Captures, capture_id: str) -> None:
        self._captures = captures
        self._id = capture_id
        self._pid = os.getpid()

    def __del__(self) -> None:
        capture = self._captures.active
        is_ours = capture is not None and capture.id == self._id and capture.is_on_this_thread
        if is_ours and self._pid == os.getpid():
            self._captures.on_thread_end()
