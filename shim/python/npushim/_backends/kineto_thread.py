"""Kineto starts a thread at its first use, only to read its config file again every few minutes.

At exit a destructor waits for that thread, which would hang a forked child. So the thread is ended.
Where it cannot be, a child skips the C exit handlers that it has inherited.
"""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Iterator

from npushim import _native
from npushim._safety import callback

_PATIENCE_S = 0.25
_PF_FORKNOEXEC = 0x40  # Among the kernel's flags for a process.

_may_be_running: bool | None = None  # None until Kineto is first used.


@contextlib.contextmanager
def ended_after() -> Iterator[None]:
    global _may_be_running
    if _may_be_running is None:
        os.register_at_fork(after_in_child=callback(_after_fork_in_child))
    _may_be_running, earlier = True, _threads()
    try:
        yield
    finally:
        # With this variable, the thread also asks a daemon for requests.
        may_stop = "KINETO_USE_DAEMON" not in os.environ and not _is_forked()
        if may_stop and _await_sleep(_threads() - earlier):
            _may_be_running = not _native.stop_kineto_thread()


def _is_forked() -> bool:
    """Kineto may then have the handle of the parent's thread, and would wait for it for ever."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return True
    return bool(int(fields[6]) & _PF_FORKNOEXEC)


def _threads() -> set[Path]:
    return set(Path("/proc/self/task").glob("*"))


def _await_sleep(threads: set[Path]) -> bool:
    """A thread that has not begun to wait misses the order to end, and then sleeps for seconds."""
    deadline = time.monotonic() + _PATIENCE_S
    while any(map(_is_awake, threads)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def _is_awake(thread: Path) -> bool:
    try:
        return (thread / "stat").read_bytes().rpartition(b") ")[2][:1] != b"S"
    except OSError:  # It has ended.
        return False


def _after_fork_in_child() -> None:
    if _may_be_running:
        _native.skip_earlier_exit_handlers()
