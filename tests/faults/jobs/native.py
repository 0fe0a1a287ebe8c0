"""Calls into the C library."""

from __future__ import annotations

import ctypes
import signal

libc = ctypes.CDLL(None, use_errno=True)  # Releases the GIL in each call.
libc_with_gil = ctypes.PyDLL(None)

_PR_SET_PDEATHSIG = 1
_CLONE_NEWNET = 0x40000000


def end_with_parent() -> None:
    """Also works for a process that is stopped or stuck."""
    libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def enter_network(path: str) -> None:
    with open(path) as namespace:
        if libc.setns(namespace.fileno(), _CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), f"cannot enter {path}")
