"""The job's own profiler comes first: ours gives way to it, and none begins while it runs."""

from __future__ import annotations

from npushim import _control, _finish, _process
from npushim._backends.base import JOB_PROFILER_IS_ON
from npushim._capture import is_driving_profiler
from npushim._safety import contained

# How long a profiler that the job starts on another thread waits for ours to stop.
_YIELD_TIMEOUT_S = 10


@contained
def before_start() -> None:
    if is_driving_profiler():
        return
    _process.obstacles[_process.JOB_PROFILER] = JOB_PROFILER_IS_ON
    _process.publish()
    capture = _control.active_capture()
    is_off = _control.end_early("ended early, because the job started its own profiler")
    if capture is not None and not is_off and not capture.is_overtaken:
        capture.is_overtaken = not capture.stopped.wait(_YIELD_TIMEOUT_S)


@contained
def before_stop() -> None:
    # Stopping rewrites state, such as Kineto's clock converter, that an export may be reading.
    if not is_driving_profiler():
        _finish.wait_for_writers()


@contained
def after_stop() -> None:
    if not is_driving_profiler():
        _process.obstacles.pop(_process.JOB_PROFILER, None)
        _process.publish()
