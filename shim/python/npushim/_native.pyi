"""The native core. Each class here is a view of the C++ struct of the same name."""

from collections.abc import Callable
from types import FrameType
from typing import Any, Literal, Protocol, TypedDict, TypeVar

from typing_extensions import Unpack

VERSION: str

_Result = TypeVar("_Result")

State = Literal[
    "armed", "running", "finishing", "done", "partial", "failed", "cancelled", "refused"
]
ARMED: State
DONE: State
PARTIAL: State
FAILED: State
CANCELLED: State
REFUSED: State

def is_final(state: str, /) -> bool: ...

class Problem(Exception):
    """Its text is written for the user."""

# Steps.

def step() -> None:
    """Marks the end of one iteration of the job's loop."""

def tick() -> None:
    """Counts a step, and calls on_boundary if a capture is waiting for it."""

def set_handlers(
    on_explicit_step: Callable[[], None],
    on_boundary: Callable[[], None],
    on_interrupt: Callable[[], None],
    on_entry: Callable[[], None],
    on_work: Callable[[], None],
    wake_event_loop: Callable[[], None],
    /,
) -> None:
    """on_interrupt runs on the main thread, between any two bytecodes. For a capture of all threads
    it runs on a new thread, as wake_event_loop does, which has to bring about `run_interrupt`."""

def run_interrupt() -> None: ...

# Work, and the waits for it: see step_counter.h.

def track_work(sees_work: bool, steps_begin_on_entry: bool, /) -> None: ...
def begin_work() -> None:
    """Calls on_work if a capture is waiting, as the next does."""

def end_work() -> None: ...
def enter_step() -> None:
    """Begins work that is a step. Calls on_entry if a capture is waiting."""

def leave_step(has_failed: bool, /) -> None:
    """Unless it has failed, the caller then counts the step."""

def is_between_steps() -> bool: ...
def set_batch(
    prefill_requests: int,
    prefill_tokens: int,
    decode_requests: int,
    decode_tokens: int,
    attended_tokens: int,
    /,
) -> None: ...
def count_explicit_steps(directly: bool, /) -> None:
    """Whether step() is the same as tick(). A fork turns that off."""

def optimizer_call(
    inner: Callable[..., Any], after: Callable[[tuple[Any, ...], dict[str, Any], int], None]
) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    """See optimizer_call.h, also for the next two."""

def set_steady(optimizer: object) -> None: ...
def optimizer_depth() -> int: ...
def current_step() -> int: ...
def store_step(step: int, /) -> None: ...
def set_alarm(step: int, /) -> None:
    """Calls on_boundary at every step from this one on; -1 stops that."""

# The connection: see ipc/protocol.h and ipc/launch.h.

class Facts(TypedDict, total=False):
    capabilities: list[str]
    target: bool
    confines_output: bool
    step_source: str
    rank: int | None
    world_size: int | None
    command: str
    scheduler_job: str
    rendezvous: str
    loopback_namespace: int
    backend: str
    device: str | None
    role: str
    framework_job: str
    group: str
    is_service: bool
    directs: bool
    stopped_job: str
    is_engine: bool
    all_threads: bool
    has_event_loop: bool
    lasting_folder: str
    obstacle: str | None
    backend_version: str
    accelerator: bool
    ascend_names: bool
    refused_in_paths: str | None
    warnings: list[str]
    options: list[str]

class Launch(Protocol):
    rank: int | None
    world_size: int | None
    scheduler_job: str
    rendezvous: str
    program: str
    is_namespaced: bool
    is_launcher: bool

def publish(main_thread: int, /, **facts: Unpack[Facts]) -> None:
    """Replaces the facts about this process. The first call starts the native thread."""

def close(reason: str, /) -> None:
    """Disconnects for good. A capture that still holds the process fails with `reason`."""

def read_launch(command: list[str], /) -> Launch: ...
def is_local_rendezvous(rendezvous: str, /) -> bool: ...

# Requests: see plan.h and own_request.h.

class Request(Protocol):
    capture: str
    options: dict[str, list[str]]
    pid: int
    job: str
    own: bool
    await_data: bool
    await_parser: bool
    all_threads: bool
    output_dir: str
    runtime_dir: str

class OwnRequest(Protocol):
    options: dict[str, list[str]]
    warnings: list[str]
    ranks: list[str]
    first: int
    period: int
    count: int
    is_off: bool
    at_launch: bool

def default_of(option: str, /) -> str: ...
def read_options(typed: dict[str, list[str]], /) -> OwnRequest:
    """Raises Problem, as the next does."""

def read_config(entries: dict[str, list[str]], is_mindspore: bool, /) -> OwnRequest: ...
def parse_seconds(text: str, /) -> float: ...
def tidy_config(text: str, /) -> str: ...
def arm(
    begin_here: bool,
    /,
    capture: str,
    options: dict[str, list[str]],
    warnings: list[str],
    await_data: bool,
    await_parser: bool,
) -> Request | None:
    """Arms a request of the job's own, and claims it if `begin_here`. A refusal is a Problem."""

# A capture's life: see capture_tracker.h.

class Measures(TypedDict, total=False):
    start_step: int | None
    steps_captured: int
    size_bytes: int | None
    pause_us: int
    path: str
    warnings: list[str]

class Outcome(Protocol):
    state: State
    reason: str

class Report(Protocol):
    state: State
    error: str
    parsing: bool
    start_step: int | None
    steps_captured: int | None
    size_bytes: int | None
    pause_us: int | None
    path: str
    warnings: list[str]

class Estimate(Protocol):
    stop_s: float
    write_s: float
    memory_bytes: int
    disk_bytes: int
    fits_disk: bool
    fits_memory: bool
    fits_pause: bool

def claim(at_boundary: bool, at_entry: bool = False, /) -> Request | None:
    """The request, if a capture has to begin here and now."""

def progress(capture: str, /, **measures: Unpack[Measures]) -> None: ...
def warming_up(capture: str, /) -> None: ...
def recording(capture: str, /, **measures: Unpack[Measures]) -> None: ...
def discarded(capture: str, /) -> None: ...
def stopping(capture: str, /, **measures: Unpack[Measures]) -> None: ...
def writing(capture: str, /, **measures: Unpack[Measures]) -> None: ...
def parsing(capture: str, /) -> None: ...
def end(capture: str, state: State, reason: str, /, **measures: Unpack[Measures]) -> None: ...
def fail_capture(reason: str, /) -> None:
    """Ends whichever capture holds the process."""

def describe_recording(
    paused_s: float, growing_path: str, is_kineto: bool, on_device: bool, python_hook: object, /
) -> None:
    """See Recording in plan.h, and kineto_counters.h."""

def estimate() -> Estimate:
    """What stopping the capture that holds the process will take."""

def park_writers() -> None:
    """For the exit: stops for good each thread that is still inside `save_kineto`."""

def watch_writer() -> None:
    """This thread writes that capture. It is given up if it stops running."""

def request_stop(capture: str, state: State, reason: str, /) -> None: ...
def stop_request() -> Outcome | None: ...
def must_restart() -> bool: ...
def report(capture: str, /) -> Report | None: ...

# A capture's files. The senders never block, and return whether the message has left.

def hand_over_files(capture: str, socket: int, /) -> None: ...
def hand_over_parser(capture: str, socket: int, /) -> None: ...
def send_file(socket: int, file: int, /, name: str) -> bool: ...
def send_end(socket: int, /, path: str) -> bool: ...
def send_verdict(socket: int, /, state: State, error: str, size_bytes: int | None) -> bool: ...
def is_taken(answer: bytes, /) -> bool: ...
def prepare_folder(path: str, /) -> None:
    """Makes it if it is missing. Raises Problem if it is not safe to write to."""

def check_folder(path: str, /) -> None:
    """Likewise, and also if it is nearly full or does not answer in time."""

def tree_bytes(path: str, /) -> int: ...
def free_disk(path: str, /) -> int: ...
def free_memory() -> int: ...
def check_json(fd: int, prefixes: list[str], /) -> tuple[int, list[int]]:
    """The offset of any damage, or -1; and how many strings start with each prefix."""

# PyTorch's profiler: see kineto_state.h and kineto_result.h.

def detach_kineto(of_all_threads: bool = False, /) -> object | None: ...
def attach_kineto(state: object, expected_bytes: int, /) -> None:
    """At most once for each state."""

def pin_kineto() -> object | None:
    """This thread's profiler, which is not destroyed until `free_kineto`, even if the thread ends."""

def count_label(size: int, /) -> None:
    """Adds the text of a range to what has been recorded."""

def is_tracer_silenced() -> bool:
    """Whether the Python tracer was turned off noticeably long ago, ahead of a late stop."""

def free_kineto(state: object, /) -> None:
    """In place of `attach_kineto`, at a point where no operator is under way."""

def save_kineto(result: object, start_ns: int, path: str, /) -> bool:
    """Saves a _ProfilerResult, if there is a path, and empties it. False if it cannot."""

# What that profiler leaves in the job: see profiler_leftovers.h.

def mark_profiler() -> bool:
    """Takes the profiler that is on for this thread to be the shim's. False if there is none."""

def set_profiler_aside() -> None:
    """Takes the marked profiler off this thread, if it is on it, and does not stop it."""

def take_profiler_back() -> bool:
    """Lets this thread stop it, and removes the mark. False if another profiler is in the way."""

def stop_kineto_thread() -> bool:
    """False if this PyTorch does not allow it."""

# The job's profile hooks: see profile_hooks.h.

def has_profile_hook() -> bool:
    """On any thread. Call it before `start_tracer`."""

def start_tracer(start: Callable[[], None], /) -> None:
    """From then on sys.getprofile() hides the hook that `start` has set, except inside `start`."""

def has_lost_tracer() -> bool:
    """Whether the job has replaced that hook on this thread."""

def stop_tracer(stop: Callable[[], _Result], /) -> _Result:
    """Puts back the job's hooks after `stop`."""

# The job's signal handlers: see signals.h.

def watch_signals() -> None: ...
def hold_signals(function: Callable[..., _Result], /, *args: Any) -> _Result:
    """Calls it. Handlers that come due meanwhile run as the outermost such call returns."""

def hold_signals_in_callback(function: Callable[..., object], /, *args: Any) -> None:
    """Likewise, but they run at the main thread's next bytecode."""

def wait(function: Callable[..., _Result], /, *args: Any) -> _Result | None:
    """Lets handlers run during a call that only waits. If one raises, the result is None, and the
    exception is raised when the hold ends."""

# The interpreter.

def start_thread(function: Callable[[], None], /) -> None:
    """It gets no signals. Raises RuntimeError if it cannot start."""

def thread_clock() -> int:
    """The id of the clock of this thread's processor time."""

def skip_earlier_exit_handlers() -> None:
    """C's exit() will skip the handlers and static destructors that are registered by now."""

# The recorder.

flight_recorders: list[Callable[[], bytes]]
"""Native functions that each give a flight recorder's JSON. They are called only during a hang."""

def find_layout(frame: FrameType, switch_interval_s: float, none: None, /) -> None:
    """Learns how to read stacks without the GIL, from the caller's frame and the two around it."""

def start_recorder(pauses: bool = True, /) -> None:
    """Does nothing if it runs. Raises RuntimeError if it cannot get its memory or its thread."""

def time_collection(phase: str, details: dict[str, int], /) -> None:
    """For gc.callbacks."""

def note_error(error: str, /) -> None:
    """The exception that will end this process, or "" if it has recovered."""

def note_exit() -> None:
    """Stops the recorder, and leaves in its record that Python has begun to exit."""
