"""Work on a thread of the shim's own. Nothing that the job waits for touches a file system."""

from __future__ import annotations

import _thread
import contextlib
import math
import shutil
import time
from typing import Callable

from npushim import _cores, _native

_PERIOD_S = 0.05
# How long the job's thread waits for a task that has stopped running.
PATIENCE_S = 1.0


class Task:
    """Unlike threading, it takes no lock that an interrupted job might hold, and starts at exit too.

    `work` must not raise. The constructor raises RuntimeError if no thread can start.
    """

    def __init__(self, work: Callable[[], object]) -> None:
        self.is_done = False
        self._work = work
        self._clock: int | None = None
        self._running = _thread.allocate_lock()
        self._running.acquire()
        _native.start_thread(self._run)

    def join(self) -> None:
        """For work that cannot hang. The job's signals stay held."""
        with self._running:
            pass

    def wait(self, patience_s: float = PATIENCE_S, deadline: float = math.inf) -> bool:
        """Returns whether it is done. It gives up when a signal handler raises, at `deadline` on
        the monotonic clock, or when the task has not run for `patience_s`."""
        used, last_run = self._used_s(), time.monotonic()
        while not self.is_done and time.monotonic() < min(deadline, last_run + patience_s):
            if _native.wait(self._rest) is None:
                break
            if (now_used := self._used_s()) != used:
                used, last_run = now_used, time.monotonic()
        return self.is_done

    def _rest(self) -> bool:
        if self._running.acquire(timeout=_PERIOD_S):
            self._running.release()
        return True

    def _used_s(self) -> float:
        with contextlib.suppress(OSError):  # The thread has just ended.
            return time.monotonic() if self._clock is None else time.clock_gettime(self._clock)
        return 0

    def _run(self) -> None:
        try:
            self._clock = _native.thread_clock()
            _cores.use(_cores.allowed())
            self._work()
        finally:
            del self._work
            self.is_done = True
            self._running.release()


def remove_tree(path: str) -> None:
    with contextlib.suppress(RuntimeError):
        Task(lambda: shutil.rmtree(path, ignore_errors=True)).wait()
