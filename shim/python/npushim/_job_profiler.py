"""The job's own profiler comes first: ours gives way to it, and none begins while it runs."""

from __future__ import annotations

from npushim._backends.base import JOB_PROFILER_IS_ON
from npushim._captures import JOB_PROFILER, Captures
from npushim._safety import contained

# How long a profiler that the job starts on another thread waits for ours to stop.
_YIELD_TIMEOUT_S = 10


class JobProfiler:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self.guard = captures.guard

    @contained
    def before_start(self) -> None:
        captures = self._captures
        if captures.is_driving_profiler():
            return
        captures.set_obstacle(JOB_PROFILER, JOB_PROFILER_IS_ON)
        capture = captures.active
        is_off = captures.end_early("ended early, because the job started its own profiler")
        if capture is not None and not is_off and not capture.is_overtaken:
            capture.is_overtaken = not capture.stopped.wait(_YIELD_TIMEOUT_S)

    @contained
    def before_stop(self) -> None:
        # Stopping rewrites state, such as Kineto's clock converter, that an export may be reading.
        if not self._captures.is_driving_profiler():
            self._captures.writers.wait()

    @contained
    def after_stop(self) -> None:
        if not self._captures.is_driving_profiler():
            self._captures.set_obstacle(JOB_PROFILER, None)
