"""Lets npuctl profile this process.

With NPUD_ENABLE=1 an ordinary training loop needs no code at all. These functions are for loops
whose steps the shim cannot see. None of them waits for the daemon, only a wrong option of `profile`
raises, and NPUD_ENABLE=0 turns them all off.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from npushim._native import VERSION as __version__
from npushim._native import step
from npushim._runtime import shim as _shim

if TYPE_CHECKING:
    from npushim._own.block import profile
    from npushim._own.windows import Result

__all__ = ["Result", "__version__", "init", "profile", "set_step", "step"]


def __getattr__(name: str) -> Any:
    """Most jobs need neither of these, and should not pay for their import."""
    if name not in ("Result", "profile"):
        raise AttributeError(f"module 'npushim' has no attribute {name!r}")
    return getattr(importlib.import_module("npushim._own.block"), name)


def init() -> None:
    """Switches the shim on, as NPUD_ENABLE=1 does, and makes this process a default target."""
    _shim.start_explicitly()


def set_step(finished_steps: int) -> None:
    """Sets the count of finished steps, as after resuming from a checkpoint."""
    _shim.set_step(finished_steps)
