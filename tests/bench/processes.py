"""Arming 1,024 real PyTorch processes, each with the shim, through one daemon."""

from __future__ import annotations

import statistics
import sys
from typing import Iterator

from figures import TEST_JOBS, Figure, new_site, npuctl_ms

COUNT = 1024
RUNS = 8


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.start_daemon()
        site.spawn([sys.executable, TEST_JOBS / "swarm.py", COUNT]).expect("forked")
        site.processes(COUNT)
        times = []
        for _ in range(RUNS):
            times.append(npuctl_ms(site, "nputrace", "--start-step", 10, "--iterations", 2))
            if {each["state"] for each in site.processes(COUNT)} != {"armed"}:
                raise RuntimeError("not every process was armed")
            site.ctl("cancel")
    yield Figure(
        f"{COUNT:,} processes on one host, all armed",
        f"{statistics.median(times):.0f} ms",
        "stated: msMonitor 29 of 250 within 30 s",
        "50 ms",
        statistics.median(times) <= 50,
    )
