"""One capture on the job's thread, from the profiler's start to its stop."""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Callable, Iterator

from npushim import _native, _profile_hooks
from npushim._backends.base import CaptureError, Profiler, explain
from npushim._clock import ClockWatch
from npushim._marks import JOB_KEY, JUMP_KEY, ROLE_KEY, UNFINISHED_KEY
from npushim._native import CANCELLED, DONE, FAILED, REFUSED
from npushim._other_threads import OtherThreads
from npushim._request import Request
from npushim._task import remove_tree


class Capture:
    """Until it has stopped, every method but `warn` runs where `is_on_this_thread` holds."""

    def __init__(self, request: Request, listener: Callable[[], None] | None) -> None:
        """`listener` is called after each change of state."""
        self.request = request
        self.id = request.id
        self.profiler: Profiler | None = None  # None once the capture has failed.
        self.steps: list[int] = []  # The whole steps that were recorded.
        self.pause_s = 0.0
        self.state = DONE  # What it becomes if it has data, and why.
        self.reason = ""
        self.clock = ClockWatch()
        self.restarts = False  # It began at a step that other ranks missed.
        self.began_in_backward = False
        self.drop_reason = ""  # Why its stop has to be skipped, if the profiler allows that.
        self.is_driving = False  # Its thread is inside a call into the profiler.
        self.is_written = False  # Its writer has come back from the file system.
        self.stopped = threading.Event()
        # The job's profiler began while this one was on, and this one's thread did not respond.
        self.is_overtaken = False
        self.tell_listener = listener or (lambda: None)
        self._thread = threading.get_ident()
        self._warmup_left = request.warmup
        self._open_step: int | None = None
        self._others: OtherThreads | None = None
        self._driving_since = 0.0

    @property
    def is_on_this_thread(self) -> bool:
        return self.request.all_threads or self._thread == threading.get_ident()

    @property
    def pause_us(self) -> int:
        return round(self.pause_s * 1e6)

    def warn(self, *warnings: str) -> None:
        _native.progress(self.id, warnings=list(warnings))

    def begin(self, create: Callable[[Request], Profiler], at_boundary: bool) -> None:
        with self._driving("start"):
            profiler = create(self.request)
            if reason := _profile_hooks.conflict(profiler):
                self.abandon(FAILED if self.request.is_own else REFUSED, reason)
                return
            self.profiler = profiler
            self.profiler.prepare()
            self.clock = ClockWatch()
            if self._warmup_left == 0:
                self._start(self.profiler, at_boundary)
            else:
                _native.warming_up(self.id)
                self.tell_listener()

    def on_boundary(self) -> bool:
        """Returns whether the capture has to end here."""
        profiler = self.profiler
        assert profiler is not None
        self.clock.look()
        if self._warmup_left > 0:
            self._warmup_left -= 1
            if self._warmup_left == 0:
                with self._driving("start"):
                    self._start(profiler, at_boundary=True)
            return self.profiler is None or self.has_to_stop()

        if self._open_step is not None:
            self.steps.append(self._open_step)
            _native.progress(self.id, start_step=self.steps[0], steps_captured=len(self.steps))
        if 0 < self.request.iterations <= len(self.steps):
            self.restarts = _native.must_restart()
            return True
        if self.has_to_stop():
            return True
        with self._driving("step", is_pause=False):
            self._open(profiler)
        return self.profiler is None

    def on_entry(self) -> None:
        if self.profiler is not None and self._warmup_left == 0 and self._open_step is None:
            with self._driving("step", is_pause=False):
                self._open(self.profiler)

    def describe_step(self, label: str) -> None:
        if self.profiler is not None and self._open_step is not None:
            with self._driving("step", is_pause=False):
                self.profiler.describe_step(label)

    def has_to_stop(self) -> bool:
        stop = _native.stop_request()
        if stop is not None:
            self.state, self.reason = stop.state, stop.reason
        self.restarts = stop is None and _native.must_restart()
        return stop is not None or self.restarts

    def stop(self) -> bool:
        """Stops the profiler. Returns whether there is anything to write."""
        profiler = self.profiler
        if profiler is None:
            return False
        if self.restarts:
            began = time.perf_counter()
            self.discard()
            self.pause_s += time.perf_counter() - began
            _native.discarded(self.id)
            return False
        first_step = self.steps[0] if self.steps else None
        _native.stopping(self.id, start_step=first_step, steps_captured=len(self.steps))
        self.tell_listener()
        if self._warmup_left > 0:
            state = CANCELLED if self.state == CANCELLED else FAILED
            self.abandon(state, f"{self.reason}, during the warm-up")
            return False
        with self._driving("stop"):
            reason = self.drop_reason or _over_budget()
            if reason and _profile_hooks.spare(profiler, profiler.release):
                self.profiler = None
                raise CaptureError(reason)
            profiler.end_step()
            if self._others is not None:
                profiler.missed_work, is_much = self._others.missed_work()
                profiler.warnings += [profiler.missed_work] * is_much
            if self._open_step is not None and self._open_step not in self.steps:
                profiler.add_metadata(UNFINISHED_KEY, self._open_step)
            if self.request.job:
                profiler.add_metadata(JOB_KEY, self.request.job)
            if self.request.role:
                profiler.add_metadata(ROLE_KEY, self.request.role)
            self.clock.look()
            if self.clock.jump_s:
                self.warn(self.clock.warning())
                profiler.add_metadata(JUMP_KEY, self.clock.jump_s)
            _profile_hooks.stop(profiler)
        if self.profiler is None:
            return False
        if self.steps and self.steps[-1] - self.steps[0] != len(self.steps) - 1:
            self.warn(f"the steps are not consecutive: {self.steps[:20]}")
        _native.writing(self.id, pause_us=self.pause_us, warnings=profiler.warnings)
        return True

    def _start(self, profiler: Profiler, at_boundary: bool) -> None:
        _profile_hooks.start(profiler)
        if not self.request.all_threads and self.request.wants("CPU"):
            self._others = OtherThreads()
        profiler.describe(self.pause_s + time.perf_counter() - self._driving_since)
        # A step that is already under way is not a whole one. Step 0 has no boundary before it.
        # An open-ended capture may be of code that has no steps at all.
        if (at_boundary or self.request.has("start_step")) and not self.request.is_open_ended:
            self._open(profiler)
        _native.recording(self.id, start_step=self._open_step, warnings=profiler.warnings)
        self.tell_listener()

    def _open(self, profiler: Profiler) -> None:
        profiler.end_step()
        self._open_step = None if _native.is_between_steps() else _native.current_step()
        if self._open_step is not None:
            profiler.begin_step(self._open_step)

    @contextlib.contextmanager
    def _driving(self, action: str, is_pause: bool = True) -> Iterator[None]:
        """Times a call into the profiler, and turns its failure into the capture's."""
        began = self._driving_since = time.perf_counter()
        error: BaseException | None = None
        try:
            self.is_driving = True
            yield
        except BaseException as caught:
            error = caught
        self.is_driving = False
        if is_pause:
            self.pause_s += time.perf_counter() - began
        if error is None:
            return
        self.abandon(FAILED, explain(error, f"the profiler's {action} failed: "))
        if not isinstance(error, Exception):
            raise error  # Another thread of the job has sent it.

    def discard(self) -> None:
        """Turns the profiler off, and removes what it has written."""
        folder = self.profiler and self.profiler.raw_folder()
        self.turn_off()
        if folder:
            remove_tree(folder)

    def drop(self) -> None:
        """For a process that is exiting: skips the stop and the data, if the profiler allows it."""
        if self.profiler is not None and _profile_hooks.spare(self.profiler, self.profiler.drop):
            self.profiler = None
            self.abandon(FAILED, self.drop_reason)

    def turn_off(self) -> None:
        profiler, self.profiler = self.profiler, None
        if profiler is not None:
            try:
                self.is_driving = True
                _profile_hooks.spare(profiler, profiler.abandon)
            finally:
                self.is_driving = False

    def abandon(self, state: _native.State, reason: str) -> None:
        self.turn_off()
        _native.end(self.id, state, reason, steps_captured=0, pause_us=self.pause_us)
        self.tell_listener()


def _over_budget() -> str | None:
    cost = _native.estimate()
    if not cost.fits_memory:
        return (
            "the recording was dropped, because saving it would take about "
            f"{cost.memory_bytes >> 20} MB for this rank, and too little memory is free now; try "
            "again with fewer steps"
        )
    if not cost.fits_pause:
        return (
            "the recording was dropped, because the job's thread could not end it in time, and "
            f"stopping the profiler would take about {cost.stop_s:.1f} s; raise --max-pause, or "
            "request a shorter capture"
        )
    return None
