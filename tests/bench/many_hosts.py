"""status, nputrace --wait and why on 1,000 to 10,000 simulated hosts under mutual TLS."""

from __future__ import annotations

import os
import re
import subprocess
import time
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

import simulated_hosts
from figures import Figure, new_site

COUNTS = (1000, 5000, 10000)
SLOW_HOST = 777
# The whole command may take a fifth longer than in proportion to the hosts.
MOST_GROWTH = 1.2 * COUNTS[-1] / COUNTS[0]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    threads: int
    megabytes: float


def run(site: Any, words: Sequence[str], expected: str) -> Cost:
    output = site.folder / "output"
    threads = 0
    began = time.perf_counter()
    with output.open("w") as file:
        child = subprocess.Popen(
            [site.bin / "npuctl", *words], cwd=site.folder, stdout=file, stderr=file
        )
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{child.pid}/status").read_text()
        threads = max([threads, *map(int, re.findall(r"Threads:\s*(\d+)", status))])
        time.sleep(0.01)
    seconds = time.perf_counter() - began
    _, child.returncode, usage = ended
    if child.returncode != 0 or not re.search(expected, output.read_text()):
        raise RuntimeError(f"{words[0]} did not say {expected!r}:\n{output.read_text()[-3000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, threads, usage.ru_maxrss / 1024)


def run_commands(count: int) -> dict[str, Cost]:
    last_rank = count * simulated_hosts.RANKS_PER_HOST - 1
    slow_rank = SLOW_HOST * simulated_hosts.RANKS_PER_HOST + 1
    with new_site() as site:
        hosts = simulated_hosts.start(site, count, SLOW_HOST)
        trace = ["nputrace", "--iterations", "2", "--wait"]
        return {
            "status": run(site, ["status", *hosts], rf" 0-{last_rank} "),
            # Ranks share a row only if they have captured the same steps.
            "nputrace --wait": run(site, [*trace, *hosts], rf"\n0-{last_rank} .* done "),
            "why": run(site, ["why", *hosts], rf"1\. Rank {slow_rank} cost .* data loader"),
        }


def measure() -> Iterator[Figure]:
    runs = [run_commands(count) for count in COUNTS]
    counts = "; ".join(f"{count:,}" for count in COUNTS)
    for name, largest in runs[-1].items():
        yield Figure(
            f"{name}, {COUNTS[-1]:,} hosts of 8 ranks",
            f"{largest.threads} threads, {largest.megabytes:.0f} MB",
            target="32 threads, 500 MB",
            met=largest.threads <= 32 and largest.megabytes <= 500,
        )
        growth = largest.seconds / runs[0][name].seconds
        times = "; ".join(f"{each[name].seconds:.1f}" for each in runs)
        yield Figure(
            f"Its time for {counts} hosts",
            f"{times} s: {growth:.1f} times. npuctl's own CPU time: {largest.cpu_seconds:.1f} s",
            target=f"{MOST_GROWTH:.0f} times",
            met=growth <= MOST_GROWTH,
        )
