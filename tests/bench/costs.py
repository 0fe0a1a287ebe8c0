"""What a stop really takes, against the shim's estimate. The rates in stop_cost.cc come from this."""

from __future__ import annotations

import sys
import time
from typing import Iterator

from figures import JOBS, Figure, new_site

ITERATIONS = 100
OPTIONS = ("", "--record-shapes", "--profile-memory", "--with-stack")
EVERYTHING = " ".join([*OPTIONS[1:], "--with-flops", "--with-modules"])
CASES = [
    *((work, flags) for work in ("operators", "training") for flags in (*OPTIONS, EVERYTHING)),
    ("lists", "--record-shapes"),
    ("labels", ""),
    ("python", "--with-stack"),
]


def shares(work: str, flags: str) -> dict[str, float]:
    with new_site() as site:
        site.start_daemon()
        job = site.launch([sys.executable, JOBS / "workloads.py", work])
        site.processes(1)
        job.run(2)
        site.ctl("nputrace", "--iterations", ITERATIONS, *flags.split())
        job.run(ITERATIONS)
        time.sleep(0.3)  # The estimate is of the last check.
        job.run(1)
        (rank,) = site.json("wait")["ranks"]
        real = {**job.evaluate("last_costs()"), "disk_bytes": rank["size_bytes"]}
    names = ("memory_bytes", "disk_bytes", "stop_s", "write_s")
    return {name: real[name] / real["estimate"][name] for name in names}


def measure() -> Iterator[Figure]:
    for work, flags in CASES:
        share = shares(work, flags)
        yield Figure(
            f"Real cost over estimate, {work} {flags}: memory; disk; stop; write",
            "; ".join(f"{value:.2f}" for value in share.values()),
            "",
            "Memory and disk: 1.25",
            max(share["memory_bytes"], share["disk_bytes"]) <= 1.25,
        )
