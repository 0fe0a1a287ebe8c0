"""Kineto starts a thread at its first use, only to read its config file again every few minutes.

At exit a destructor waits for that thread, which would hang a forked child. So the thread is ended.
Where it cannot be, a child skips the C exit handlers that it has inherited.
"""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

from npushim import _native
from npushim._safety import callback

_may_be_running: bool | None = None  # None until Kineto is first used.


@contextlib.contextmanager
def ended_after() -> Iterator[None]:
    global _may_be_running
    if _may_be_running is None:
        os.register_at_fork(after_in_child=callback(_after_fork_in_child))
    _may_be_running = True
    try:
        yield
    finally:
        # With this variable, the thread also asks a daemon for requests.
        _may_be_running = "KINETO_USE_DAEMON" in os.environ or not _native.stop_kineto_thread()


def _after_fork_in_child() -> None:
    if _may_be_running:
        _native.skip_earlier_exit_handlers()
