"""What this process tells the daemon about itself."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import Callable

from npushim import _native
from npushim._backends.base import Backend
from npushim._fields import Value, flatten
from npushim._request import COMMON_OPTIONS
from npushim._safety import contained

_RANK_VARIABLES = ("RANK", "RANK_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = ("WORLD_SIZE", "RANK_SIZE", "MS_WORKER_NUM", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_SCHEDULER_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")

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
        "scheduler_job": _first_variable(_SCHEDULER_VARIABLES),
        **_rendezvous(),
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
    is_target = True
    backend = used or backend
    publish()


def obstacle() -> str | None:
    if os.environ.get("MS_PROFILER_OPTIONS", "").strip():
        return "MS_PROFILER_OPTIONS is set, so the job is already being profiled; start it without"
    return next(iter(obstacles.values()), None) or backend.obstacle()


def placement() -> tuple[int | None, int | None]:
    """The rank and the world size: the process group's, else the launcher's."""
    group = backend.process_group()
    rank = _number(_RANK_VARIABLES)
    # A group of one, as inside an inference replica, does not tell the launcher's ranks apart.
    if group is not None and (group[1] > 1 or rank is None):
        return group
    return rank, _number(_SIZE_VARIABLES)


def after_fork_in_child() -> None:
    global _hidden, is_target
    _hidden = True
    is_target = False


def _first_variable(names: tuple[str, ...]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _number(names: tuple[str, ...]) -> int | None:
    text = _first_variable(names) or ""
    return int(text) if text.isascii() and text.isdigit() else None


def _command() -> str:
    script = getattr(sys, "argv", [""])[:1] or [""]
    return os.path.basename(str(script[0]))


def _rendezvous() -> dict[str, Value]:
    address = _first_variable(("MASTER_ADDR", "MS_SCHED_HOST"))
    if address is None:
        return {}
    name = f"{address}:{_first_variable(('MASTER_PORT', 'MS_SCHED_PORT')) or ''}"
    run_id = os.environ.get("TORCHELASTIC_RUN_ID", "none")
    fields: dict[str, Value] = {"rendezvous": name if run_id == "none" else f"{name}/{run_id}"}
    if address in ("localhost", "::1") or address.startswith("127."):
        with contextlib.suppress(OSError):
            fields["loopback_namespace"] = os.stat("/proc/self/ns/net").st_ino
    return fields
