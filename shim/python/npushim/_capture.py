"""One capture on the job's thread, from the profiler's start to its stop."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
from typing import Callable, Iterator

from npushim import _native, _process
from npushim._backends.base import CaptureError, Profiler, explain
from npushim._fields import Value, flatten
from npushim._request import Request
from npushim._safety import belongs_to_job

# Threads of libraries that run no model code.
_HELPER_THREADS = ("QueueFeederThread", "_pin_memory_loop", "tqdm", "_read_thread")


# By capture id: called after each change of state.
listeners: dict[str, Callable[[], None]] = {}


class Capture:
    """Every method but `report` runs on the thread that made the capture."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.thread = threading.get_ident()
        self.pid = os.getpid()
        self.profiler: Profiler | None = None  # None once the capture has failed.
        self.steps: list[int] = []  # The whole steps that were recorded.
        self.pause_s = 0.0
        self.state = "done"
        self.reason = ""
        self.began_in_backward = _process.backend.is_in_backward()
        self.stopped = threading.Event()
        # The job's profiler began while this one was on, and this one's thread did not respond.
        self.is_overtaken = False
        self._warmup_left = request.warmup
        self._open_step: int | None = None

    def report(self, **changes: Value) -> None:
        _native.update(self.request.id, flatten(changes))
        listener = listeners.get(self.request.id)
        if listener is not None and "state" in changes:
            listener()

    def begin(self, at_boundary: bool) -> None:
        with self._driving("start"):
            problem = _process.obstacle() or _native.prepare_folder(self.request.output_dir)
            if problem:
                raise CaptureError(problem)
            self.profiler = _process.backend.create(self.request, _process.placement()[0] or 0)
            self.report(warning=_uncovered_threads())
            self.profiler.prepare()
            if self._warmup_left == 0:
                self._start(self.profiler, at_boundary)
            else:
                self.report(state="running")

    def on_boundary(self) -> bool:
        """Returns whether the capture has to end here."""
        profiler = self.profiler
        assert profiler is not None
        if self._warmup_left > 0:
            self._warmup_left -= 1
            if self._warmup_left == 0:
                with self._driving("start"):
                    self._start(profiler, at_boundary=True)
            return self.profiler is None or self.stop_is_requested()

        if self._open_step is not None:
            self.steps.append(self._open_step)
            self.report(start_step=self.steps[0], steps_captured=len(self.steps))
        if 0 < self.request.iterations <= len(self.steps):
            if _native.stop_request()[:1] == ["restart"]:
                self.state = "restart"
            return True
        if self.stop_is_requested():
            return True
        with self._driving("step", is_pause=False):
            self._open(profiler)
        return self.profiler is None

    def stop_is_requested(self) -> bool:
        request = _native.stop_request()
        if request:
            self.state, self.reason = request
        return bool(request)

    def end(self) -> bool:
        """Stops the profiler. Returns whether there is anything to write."""
        profiler = self.profiler
        if profiler is None:
            return False
        if self.state == "restart":
            began = time.perf_counter()
            self.discard()
            self.pause_s += time.perf_counter() - began
            self.report(phase="discarded")
            return False
        self.report(
            state="finishing",
            phase="stopping",
            start_step=self.steps[0] if self.steps else None,
            steps_captured=len(self.steps),
        )
        if self._warmup_left > 0:
            state = "cancelled" if self.state == "cancelled" else "failed"
            self.abandon(state, f"{self.reason}, during the warm-up")
            return False
        with self._driving("stop"):
            profiler.end_step()
            profiler.stop()
        if self.profiler is None:
            return False
        if self.steps and self.steps[-1] - self.steps[0] != len(self.steps) - 1:
            self.report(warning=f"the steps are not consecutive: {self.steps[:20]}")
        self.report(phase="writing", pause_us=self.pause_us, warning=profiler.warnings)
        return True

    @property
    def pause_us(self) -> int:
        return round(self.pause_s * 1e6)

    def _start(self, profiler: Profiler, at_boundary: bool) -> None:
        profiler.start()
        # A step that is already under way is not a whole one. Step 0 has no boundary before it.
        # An open-ended capture may be of code that has no steps at all.
        if (at_boundary or self.request.has("start_step")) and not self.request.is_open_ended:
            self._open(profiler)
        self.report(
            state="running",
            phase="recording",
            start_step=self._open_step,
            growing_path=profiler.growing_path,
            warning=profiler.warnings,
        )

    def _open(self, profiler: Profiler) -> None:
        profiler.end_step()
        self._open_step = _native.current_step()
        profiler.begin_step(self._open_step)

    @contextlib.contextmanager
    def _driving(self, action: str, is_pause: bool = True) -> Iterator[None]:
        """Times a call into the profiler, and turns its failure into the capture's."""
        began = time.perf_counter()
        error: BaseException | None = None
        try:
            with driving_profiler():
                yield
        except BaseException as caught:
            error = caught
        if is_pause:
            self.pause_s += time.perf_counter() - began
        if error is None:
            return
        self.abandon("failed", explain(error, f"the profiler's {action} failed: "))
        if belongs_to_job(error):
            raise error

    def discard(self) -> None:
        """Turns the profiler off, and removes what it has written."""
        folder = self.profiler and self.profiler.raw_folder()
        self.turn_off()
        if folder:
            shutil.rmtree(folder, ignore_errors=True)

    def turn_off(self) -> None:
        profiler, self.profiler = self.profiler, None
        if profiler is not None:
            with driving_profiler():
                profiler.abandon()

    def abandon(self, state: str, reason: str) -> None:
        self.turn_off()
        self.report(state=state, error=reason, steps_captured=0, pause_us=self.pause_us)


_driving_threads: set[int] = set()


@contextlib.contextmanager
def driving_profiler() -> Iterator[None]:
    _driving_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _driving_threads.discard(threading.get_ident())


def is_driving_profiler() -> bool:
    """Tells the shim's own calls into a profiler from the job's."""
    return threading.get_ident() in _driving_threads


def _uncovered_threads() -> str | None:
    # Before Python 3.9.6, enumerate() takes a lock that the interrupted job may hold.
    threads: dict[int, threading.Thread] = vars(threading)["_active"].copy()
    others = [
        thread.name
        for thread in threads.values()
        if thread.ident != threading.get_ident() and not _is_helper(thread)
    ]
    if not others:
        return None
    return (
        "only the thread that steps is covered; CPU operators on the job's other threads are not "
        f"in the trace ({', '.join(sorted(others)[:5])})"
    )


def _is_helper(thread: threading.Thread) -> bool:
    target: Callable[..., object] | None = getattr(thread, "_target", None)
    names = f"{thread.name} {type(thread).__module__} {getattr(target, '__name__', '')}"
    return any(helper in names for helper in _HELPER_THREADS)
