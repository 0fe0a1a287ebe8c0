"""Handles to processes. Unlike a pid, one cannot come to mean another process.

Python has these calls only if it was built with recent headers, and conda's is not.
"""

from __future__ import annotations

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
# The same numbers on x86-64 and aarch64.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434


def open_process(pid: int) -> int:
    """The descriptor becomes readable when the process ends."""
    return _call(_PIDFD_OPEN, pid, 0)


def send_signal(handle: int, number: int) -> None:
    _call(_PIDFD_SEND_SIGNAL, handle, number, 0, 0)


def _call(*words: int) -> int:
    result: int = _libc.syscall(*map(ctypes.c_long, words))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
