"""The native core. Fields cross as flat lists: key, value, key, value."""

from collections.abc import Callable
from typing import Any

VERSION: str

def step() -> None:
    """Marks the end of one iteration of the job's loop."""

def tick() -> None:
    """Counts a step, and calls on_boundary if a capture is waiting for it."""

def set_handlers(
    on_explicit_step: Callable[[], None],
    on_boundary: Callable[[], None],
    on_interrupt: Callable[[], None],
    /,
) -> None:
    """on_interrupt runs on the main thread, between any two bytecodes."""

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
def publish(facts: list[str], main_thread: int, /) -> None:
    """Replaces the facts about this process. The first call starts the native thread."""

def claim(at_boundary: bool, /) -> list[str]:
    """The request, if a capture has to begin here and now; else empty."""

def stop_request() -> list[str]:
    """The final state and the reason, if the running capture has to end; else empty."""

def request_stop(capture: str, state: str, reason: str, /) -> None: ...
def update(capture: str, changes: list[str], /) -> None:
    """Merges changes into the capture's report. An empty value removes its key."""

def report(capture: str, /) -> list[str]:
    """The report as it stands; empty if it is not known."""

def set_alarm(step: int, /) -> None:
    """Calls on_boundary at every step from this one on; -1 stops that."""

def read_launch(command: list[str], /) -> list[str]:
    """See ipc/launch.h, also for the next. A field that is unknown or false is left out."""

def is_local_rendezvous(rendezvous: str, /) -> bool: ...
def read_options(typed: list[str], /) -> list[str]:
    """See shim/native/own_request.h."""

def read_config(entries: list[str], is_mindspore: bool, /) -> list[str]:
    """See shim/native/own_request.h."""

def tidy_config(saved: bytes, /) -> str: ...
def arm(request: list[str], begin_here: bool, /) -> list[str]:
    """Arms a request of the job's own. Returns "error"; or with `begin_here`, as claim does."""

def hand_over(message_type: str, capture: str, socket: int, /) -> None:
    """Gives the daemon a socket for the capture's "files", or its "parser"."""

def send(socket: int, message_type: str, fields: list[str], attachment: int, /) -> bool:
    """Sends one message, with a descriptor unless that is -1. Never blocks."""

def close(reason: str, /) -> None:
    """Disconnects for good. A capture that still holds the process fails with `reason`."""

def raise_when_freed(error: BaseException, /) -> object:
    """Soon after the result is freed, `error` is raised in whatever the main thread is running."""

def skip_earlier_exit_handlers() -> None:
    """C's exit() will skip the handlers and static destructors that are registered by now."""

def prepare_folder(path: str, /) -> str:
    """Makes it if it is missing. Returns why it is not safe to write to, or ""."""

def room(path: str, /) -> tuple[int, int, int]:
    """Bytes at or below the path, free on its disk, and free in memory."""

def check_json(fd: int, prefixes: list[str], /) -> tuple[int, list[int]]:
    """The offset of any damage, or -1; and how many strings start with each prefix."""

def save_kineto(result: object, start_ns: int, path: str, /) -> bool:
    """Saves and empties a pybind11 _ProfilerResult without the GIL. False if it cannot."""
