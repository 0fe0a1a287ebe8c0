"""The cores for the shim's own work. A thread or child of a pinned thread would share its core."""

from __future__ import annotations

import contextlib
import os
from typing import Iterable

from _npushim_boot import CORES_AT_START


def allowed() -> list[int]:
    """Those that the process was started with, and those that it has moved to since."""
    return sorted(CORES_AT_START | os.sched_getaffinity(0))


def use(cores: Iterable[int]) -> None:
    """For the calling thread. The kernel keeps it inside the job's cpuset."""
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, cores)
