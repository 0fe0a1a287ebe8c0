"""This process's place in its job: its rank, and what tells its job from any other."""

from __future__ import annotations

import contextlib
import functools
import os
import zlib

from npushim import _native
from npushim._backends.base import Backend

_NAMESPACE_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
_MOST_FILE_BYTES = 16 << 20


def read() -> _native.Launch:
    """Anew each time, since jobs set these variables themselves."""
    return _native.read_launch(command())


@functools.lru_cache(maxsize=None)
def command() -> list[str]:
    return os.fsdecode(_read("/proc/self/cmdline")).split("\0")


def placement(backend: Backend) -> tuple[int | None, int | None]:
    """The rank and the world size: the process group's, else the launcher's."""
    group, launch = backend.process_group(), read()
    # A group of one, as inside an inference replica, does not tell the launcher's ranks apart.
    if group is not None and (group[1] > 1 or launch.rank is None):
        return group
    return launch.rank, launch.world_size


def job_facts(backend: Backend) -> _native.Facts:
    """What the daemon makes the job's key from."""
    launch = read()
    scheduler_job = launch.scheduler_job
    if launch.is_namespaced and _namespace():
        scheduler_job = f"{_namespace()}/{scheduler_job}"
    rendezvous = _rendezvous(launch.rendezvous, backend)
    facts: _native.Facts = {"scheduler_job": scheduler_job, "rendezvous": rendezvous}
    if _native.is_local_rendezvous(rendezvous):
        with contextlib.suppress(OSError):
            facts["loopback_namespace"] = os.stat("/proc/self/ns/net").st_ino
    return facts


def _rendezvous(from_launcher: str, backend: Backend) -> str:
    if from_launcher and not _native.is_local_rendezvous(from_launcher):
        return from_launcher
    from_group = backend.rendezvous()
    # An image may set MASTER_ADDR=localhost for a job that meets elsewhere.
    if from_group and not _native.is_local_rendezvous(from_group):
        return from_group
    return from_launcher or from_group or _rank_table(os.environ.get("RANK_TABLE_FILE", "").strip())


@functools.lru_cache(maxsize=None)
def _rank_table(path: str) -> str:
    """Every job on a cluster may have its table at one path, but each lists other devices."""
    table = b"".join(_read(path).partition(b"{")[2].split())
    return f"rank-table-{zlib.crc32(table):08x}" if b"rank_id" in table else ""


@functools.lru_cache(maxsize=None)
def _namespace() -> str:
    return os.fsdecode(_read(_NAMESPACE_FILE)).strip()


def _read(path: str) -> bytes:
    """Nothing, unless it is a file that can be read."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_MOST_FILE_BYTES)
    return b""
