"""What this process tells the daemon about itself."""

from __future__ import annotations

import os
import sys
import threading
from typing import Callable

from npushim import _launch, _native
from npushim._backends.base import Backend
from npushim._fields import Value, flatten
from npushim._request import COMMON_OPTIONS
from npushim._safety import contained

backend = Backend()
is_target = False
step_source = ""
is_stepping = False  # Whether a step has ended.
on_publish: list[Callable[[], None]] = []
# Why no capture can run now, by the name of whatever set it.
obstacles: dict[str, str] = {}
JOB_PROFILER = "the job's profiler"
# A forked child stays out of sight until it qualifies.
_hidden = False


def publish() -> None:
    if _hidden and not is_target:
        return
    rank, world_size = placement()
    facts: dict[str, Value] = {
        "target": is_target,
        "confines_output": True,
        "step_source": step_source,
        "rank": rank,
        "world_size": world_size,
        "command": _command(),
        **_launch.job_facts(backend),
        "backend": backend.name,
        "obstacle": obstacle(),
        **backend.facts(),
        "option": [*COMMON_OPTIONS, *backend.options()],
    }
    _native.publish(flatten(facts), threading.main_thread().ident or 0)
    for callback in on_publish:
        callback()


@contained
def qualify(used: Backend | None = None) -> None:
    """Makes this process a default target, and reads its rank and backend again."""
    global backend, is_target
    is_target = is_stepping or not _launch.read().is_launcher
    backend = used or backend
    publish()


def obstacle() -> str | None:
    if os.environ.get("MS_PROFILER_OPTIONS", "").strip():
        return "MS_PROFILER_OPTIONS is set, so the job is already being profiled; start it without"
    return next(iter(obstacles.values()), None) or backend.obstacle()


def placement() -> tuple[int | None, int | None]:
    """The rank and the world size."""
    return _launch.placement(backend)


def after_fork_in_child() -> None:
    global _hidden, is_target
    _hidden = True
    is_target = False


def _command() -> str:
    script = getattr(sys, "argv", [""])[:1] or [""]
    # Until a module that is run with -m has been imported, that is all that argv has.
    return _launch.read().program if script[0] == "-m" else os.path.basename(str(script[0]))
