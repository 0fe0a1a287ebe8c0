"""The faults that come from outside a job, and what a machine must allow for a fault."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Iterator

import namespaces
from faults.case import Case
from faults.ranks import Ranks

QUOTA_PERIOD_US = 20_000  # Shorter than a step, so that every step is slowed.
SIGNALS = {
    "sigstop": signal.SIGSTOP,
    "killed_peers_exit": signal.SIGKILL,
    "killed_peers_wait": signal.SIGKILL,
}


class Outside:
    """Does nothing for a fault that is inside the job. Close it after the ranks have ended."""

    def __init__(self, case: Case, site: Any) -> None:
        self._case = case
        self._site = site
        self._stack = contextlib.ExitStack()
        self.network: str | None = None
        if case.kind == "slow_link":
            # The throttle cannot pass a packet that is larger than its burst.
            namespaces.run(namespaces.isolate(site), "ip link set lo mtu 1500")
            self.network = f"/proc/{site.holder}/ns/net"

    def inject(self, ranks: Ranks) -> None:
        case, pid = self._case, ranks.pids[self._case.rank]
        if case.kind in SIGNALS:
            ranks.signal(case.rank, SIGNALS[case.kind])
        elif case.kind == "neighbour":
            (core,) = os.sched_getaffinity(pid)
            for _ in range(round(case.cost)):
                spin = ["timeout", 60, "sh", "-c", "while :; do :; done"]
                self._site.spawn(["taskset", "-c", core, *spin])
        elif case.kind == "cpu_quota":
            group = self._stack.enter_context(_cpu_group(1 / (1 + case.cost)))
            (group / "cgroup.procs").write_text(str(pid))
        elif case.kind == "slow_link":
            self._throttle()

    def close(self) -> None:
        self._stack.close()

    def _throttle(self) -> None:
        counters = Path(f"/proc/{self._site.holder}/net/dev").read_text()
        step_bytes = int(counters.partition("lo:")[2].split()[0]) / self._case.start_step
        rate = round(8 * step_bytes / self._case.delay_s)
        namespaces.run(self._site, f"tc qdisc add dev lo root tbf rate {rate} burst 2k limit 8m")


@contextlib.contextmanager
def _cpu_group(cores: float) -> Iterator[Path]:
    """A control group below this process's own."""
    membership = Path("/proc/self/cgroup").read_text()
    name, quota_us = f"npud-faults-{os.urandom(4).hex()}", round(cores * QUOTA_PERIOD_US)
    if own := re.search(r"[:,]cpu(?:,\w+)*:/(.*)", membership):
        folder = Path("/sys/fs/cgroup/cpu", own[1], name)
        settings = {"cpu.cfs_period_us": f"{QUOTA_PERIOD_US}", "cpu.cfs_quota_us": f"{quota_us}"}
    else:
        folder = Path("/sys/fs/cgroup", membership.partition("0::/")[2].strip(), name)
        settings = {"cpu.max": f"{quota_us} {QUOTA_PERIOD_US}"}
    folder.mkdir()
    try:
        for setting, value in settings.items():
            with open(folder / setting, "r+") as file:  # Fails if the controller is missing.
                file.write(value)
        yield folder
    finally:
        folder.rmdir()


@functools.lru_cache(maxsize=None)
def obstacle(kind: str) -> str | None:
    """Why this machine cannot make that kind of fault, if it cannot."""
    if kind in ("neighbour", "cpu_quota") and len(os.sched_getaffinity(0)) < 2:
        return "it needs two cores"
    if kind == "cpu_quota":
        try:
            with _cpu_group(1):
                pass
        except OSError as error:
            return f"it needs a control group with a CPU quota: {error}"
    if kind == "slow_link":
        trial = [
            "unshare",
            "-mnu",
            *[
                "tc",
                "qdisc",
                "add",
                "dev",
                "lo",
                "root",
                "tbf",
                "rate",
                "1mbit",
                "burst",
                "2k",
                "limit",
                "8m",
            ],
        ]
        if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
            return "it needs root, and tc with tbf"
    if kind in ("checkpoint", "slow_writes"):
        command = ["stat", "-f", "-c", "%T", tempfile.gettempdir()]
        if subprocess.check_output(command, text=True).strip() in ("tmpfs", "ramfs"):
            return "it needs a disk; set TMPDIR to a folder on one"
    return None
