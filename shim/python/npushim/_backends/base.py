"""What a backend is."""

from __future__ import annotations

import contextlib
import sys
from abc import ABC, abstractmethod
from types import FrameType
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from npushim import _native
from npushim._request import Request
from npushim._safety import describe

JOB_PROFILER_IS_ON = "the job is running its own profiler; try again after that profiler stops"


CaptureError = _native.Problem  # A failure whose text is already written for the user.


def explain(error: BaseException, prefix: str) -> str:
    """For the user. `prefix` says what failed, unless the error's own text does."""
    return str(error) if isinstance(error, CaptureError) else prefix + describe(error)


def job_frames() -> Iterator[FrameType]:
    """This thread's frames, innermost first, as far as the script's body."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            return
        yield frame
        frame = frame.f_back


class Output(NamedTuple):
    path: str
    problem: str | None = None  # What is wrong with the data, which is kept all the same.
    gil_held_s: float = 0.0  # How long writing held up the job.
    needs_parsing: bool = False
    warning: str | None = None


class Profiler(ABC):
    """One run of a profiler. All but `write` is called on the job's thread, and may raise."""

    def __init__(self, request: Request, rank: int) -> None:
        self.request = request
        self.rank = rank
        self.warnings: list[str] = []
        # Where the profiler writes while it records; None if it keeps its trace in memory.
        self.growing_path: str | None = None
        # Whether it takes the threads' profile hooks.
        self.traces_python = request.switch("with_stack") and request.wants("CPU")
        self.missed_work = ""  # What threads that it does not cover did while it recorded.
        self._open_step = contextlib.ExitStack()

    @abstractmethod
    def prepare(self) -> None:
        """Does the costly part of starting. Warm-up steps follow it."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def write(self, steps: Sequence[int]) -> Output:
        """Returns once the data is on disk and checked. Raises if there is none."""

    @abstractmethod
    def step_range(self, step: int) -> contextlib.AbstractContextManager[Any]:
        """Labels one step in the trace."""

    @abstractmethod
    def cleanups(self) -> Sequence[Callable[[], object]]:
        """Calls that leave the profiler off, whatever state a failure left it in."""

    def describe(self, paused_s: float) -> None:
        """Tells the budget how to see what is recorded. Call it just after `start`."""
        _native.describe_recording(paused_s, self.growing_path or "", False, False, None)

    def release(self) -> bool:
        """Like `drop`, for a job that goes on: it frees the recording, and allows the next one."""
        return False

    def drop(self) -> bool:
        """Records no more, and never stops. Returns False if it has to be stopped all the same."""
        return False

    def give_way(self) -> None:  # noqa: B027
        """Frees the process's one session for the job's profiler, on the thread that starts that.

        For one that has no `growing_path`. `abandon` follows, once the job's has stopped.
        """

    def silence_in_child(self) -> None:  # noqa: B027
        """Keeps a forked child from recording into a trace that no one will write."""

    def add_metadata(self, key: str, value: float | str) -> None:  # noqa: B027
        """Puts it into a trace that is a single file. Call it before `stop`."""

    def raw_folder(self) -> str | None:
        """The folder that this run alone has made, if it has."""
        return self.growing_path

    def begin_step(self, step: int) -> None:
        self._open_step.enter_context(self.step_range(step))

    def describe_step(self, label: str) -> None:  # noqa: B027
        """Labels the rest of the step that is open."""

    def end_step(self) -> None:
        self._open_step.close()

    def abandon(self) -> None:
        for cleanup in (self.end_step, *self.cleanups()):
            with contextlib.suppress(Exception):
                cleanup()


class Backend:
    """A framework's profiler. This base stands for a process that has imported none."""

    @property
    def name(self) -> str:
        return "none"

    def facts(self) -> _native.Facts:
        """What the native thread needs to answer a request. Never initialises a device."""
        return {}

    def options(self) -> Sequence[str]:
        """The options that it honours, beyond COMMON_OPTIONS."""
        return ()

    def obstacle(self) -> str | None:
        """Why no capture can run now."""
        return "the process has imported neither PyTorch nor MindSpore"

    def process_group(self) -> tuple[int, int] | None:
        """The rank and the world size, once there is a group."""
        return None

    def rendezvous(self) -> str:
        """Where the ranks of that group met, as host:port, if it has several."""
        return ""

    def look_for_device(self) -> None:
        """Call as a step ends, when a job that uses a device has opened it."""

    def may_open_device(self) -> bool:
        """Whether this thread has none yet, and nothing will announce it. It is cheap."""
        return False

    def is_capturing_graph(self) -> bool:
        """Whether the device's work is being recorded rather than run. Nothing may wait for it."""
        return False

    def is_in_backward(self) -> bool:
        """Whether the thread's state will be put back, which undoes a profiler's start or stop."""
        return False

    def is_safe_point(self) -> bool:
        """Whether the profiler may start or stop here, if this is where a step ends."""
        return not self.is_capturing_graph() and not self.is_in_backward()

    def can_interrupt(self) -> bool:
        """Whether the profiler may start or stop here, in the middle of a step."""
        return True

    @contextlib.contextmanager
    def outside_compilation(self) -> Iterator[bool]:
        """Gives whether no other thread compiles, and keeps it so."""
        yield True

    def create(self, request: Request, rank: int) -> Profiler:
        raise CaptureError(self.obstacle())
