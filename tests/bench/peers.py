"""Stock PyTorch's poller, under the dynolog that was given or else under npud. Both need root."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import Any, Iterator

from dyno_wire import call, trace_request

from figures import new_site
from harness import eventually, free_port
from namespaces import isolate

dynolog: str | None = None  # Its path.
TAKEN = "Received on-demand"  # What PyTorch logs.


def daemon_name() -> str:
    return "dynolog" if dynolog else "npud"


@contextlib.contextmanager
def polled_site() -> Iterator[Any]:
    """This process joins its network too, since dynolog listens on every interface."""
    with new_site() as site, open("/proc/self/ns/net") as home:
        isolate(site)
        with open(f"/proc/{site.holder}/ns/net") as inside:
            join(inside)
        try:
            site.port = free_port()
            flags = ["--enable_ipc_monitor", f"--port={site.port}"]
            site.daemon = site.spawn([dynolog or site.bin / "npud", *flags])
            eventually(lambda: answers(site), "the daemon")
            yield site
        finally:
            join(home)


def join(namespace: Any) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
        raise OSError(ctypes.get_errno(), "setns")


def answers(site: Any) -> bool:
    with contextlib.suppress(OSError):
        return bool(call(site.port, {"fn": "getVersion"}))
    return False


def can_run() -> bool:
    return os.geteuid() == 0


def start_stock_job(site: Any, source: str) -> Any:
    env = {"KINETO_USE_DAEMON": "1", "KINETO_LOG_LEVEL": "0", "NPUD_ENABLE": "0"}
    job = site.start_job(source, listed=0, env=env)
    job.run_freely()
    return job


def request_trace(site: Any, path: object, count: int = 1) -> bool:
    """Asks for 3 steps, and returns whether the daemon knew that many processes."""
    keys = {"ACTIVITIES_LOG_FILE": path, "ACTIVITIES_ITERATIONS": 3, "PROFILE_START_ITERATION": 0}
    reply = call(site.port, trace_request({"process_limit": count}, **keys))
    return len(reply["activityProfilersTriggered"]) == count
