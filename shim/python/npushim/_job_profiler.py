"""The job's own profiler comes first: ours gives way to it, and none begins while it runs."""

from __future__ import annotations

from typing import Any, Callable, NoReturn, Sequence

from npushim import _native, _profile_hooks
from npushim._backends.base import JOB_PROFILER_IS_ON, CaptureError, Profiler
from npushim._capture import Capture
from npushim._captures import JOB_PROFILER, OVERTAKEN, Captures
from npushim._safety import contained
from npushim._task import remove_tree

# How long a profiler that the job starts on another thread waits for ours to stop.
_YIELD_TIMEOUT_S = 10


class JobProfiler:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self.guard = captures.guard
        self._is_on = False  # From its prepare to its stop.

    @contained
    def before_start(self) -> None:
        captures = self._captures
        if captures.is_driving_profiler():
            return
        captures.set_obstacle(JOB_PROFILER, JOB_PROFILER_IS_ON)
        capture, is_in_backward = captures.active, captures.connection.backend.is_in_backward()
        # Backward carries our profiler to its own threads, so this may be any of them.
        is_nested = capture is not None and is_in_backward and not capture.began_in_backward
        if capture and is_nested and not capture.is_overtaken and _native.mark_profiler():
            self._overtake(capture, is_marked=True)
        # A stop of ours must not come between the job's prepare and its start.
        if not (capture and capture.is_overtaken and (self._is_on or is_in_backward)):
            is_off = captures.end_early("ended early, because the job started its own profiler")
            must_wait = capture is not None and not is_off and not capture.is_overtaken
            if (
                capture
                and must_wait
                and _native.wait(capture.stopped.wait, _YIELD_TIMEOUT_S) is False
            ):
                self._overtake(capture, is_marked=False)
        _native.set_profiler_aside()
        self._is_on = True

    @contained
    def before_stop(self) -> None:
        # Stopping rewrites state, such as Kineto's clock converter, that an export may be reading.
        if not self._captures.is_driving_profiler():
            self._captures.writers.wait()
            _native.set_profiler_aside()

    @contained
    def after_stop(self) -> None:
        if not self._captures.is_driving_profiler():
            self._is_on = False
            self._captures.set_obstacle(JOB_PROFILER, None)

    def _overtake(self, capture: Capture, is_marked: bool) -> None:
        """Where ours cannot stop first. `is_marked` says that it is on for this thread."""
        profiler, capture.is_overtaken = capture.profiler, True
        if profiler is None or capture.is_driving:
            return

        def turn_off() -> None:
            # While the job's is on, stopping ours would stop that.
            if not is_marked:
                if not (self._is_on and profiler.drop()):
                    profiler.abandon()
            elif not self._is_on and _native.take_profiler_back():
                profiler.abandon()
            else:
                _native.set_profiler_aside()

        capture.profiler = overtaken = _Overtaken(profiler, turn_off)
        _native.request_stop(capture.id, _native.FAILED, OVERTAKEN)
        if profiler.growing_path is None:
            # A stop would free buffers that the operators under way still write to.
            _native.set_profiler_aside()
            profiler.give_way()
        elif is_marked:
            # It holds the device's one profiler, and only its stop frees that.
            overtaken.turn_off, folder = _native.set_profiler_aside, profiler.growing_path
            _profile_hooks.spare(profiler, profiler.abandon)
            remove_tree(folder)


class _Overtaken(Profiler):
    """Takes the place of a capture's profiler, and can only be turned off.

    Backward puts a profiler back on its thread after each node. So that one is set aside whenever it
    is in the way, until the capture's own thread turns it off outside backward.
    """

    def __init__(self, profiler: Profiler, turn_off: Callable[[], None]) -> None:
        super().__init__(profiler.request, profiler.rank)
        self.traces_python = profiler.traces_python
        self.turn_off = turn_off
        self._profiler = profiler

    def _fail(self, *_: Any, **__: Any) -> NoReturn:
        raise CaptureError(OVERTAKEN)

    prepare = start = stop = write = step_range = _fail

    def cleanups(self) -> Sequence[Callable[[], object]]:
        return (self.turn_off,)

    def silence_in_child(self) -> None:
        self._profiler.silence_in_child()
