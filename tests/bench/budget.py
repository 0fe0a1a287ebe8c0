"""Whether captures keep to their budget, and use it. It needs the right to make a control group."""

from __future__ import annotations

import sys
import time
from typing import Any, Iterator

from cgroup import memory_group
from figures import JOBS, Figure, new_site

FREE_MB = 900
BUDGET_MB = FREE_MB - 256  # The job keeps the rest.
MAX_PAUSE_MS = 1000
FOREVER = 10**7
RUNS = 3


def capture(site: Any, group: Any, *flags: object) -> tuple[list[Any], float]:
    """The ranks' results, and the peak of the memory that the capture added, in MB."""
    before = peak = group.usage()
    client = site.spawn([site.bin / "npuctl", "nputrace", "--wait", *flags])
    while client.popen.poll() is None:
        peak = max(peak, group.usage())
        time.sleep(0.005)
    return site.json("wait", code=None)["ranks"], (peak - before) / 2**20


def runs(count: int, flags: list[object]) -> Iterator[tuple[float, float, bool]]:
    """For each run: the peak, the longest pause, and whether captures of half the size were whole."""
    with new_site() as site, memory_group(16 << 30) as group:
        site.start_daemon()
        command = [*group.wrapper, sys.executable, JOBS / "workloads.py", "training"]
        jobs = [site.launch(command) for _ in range(count)]
        site.processes(count)
        flags = [*flags, "--pids", ",".join(str(job.pid) for job in jobs), "--iterations"]
        for job in jobs:
            job.run(2)
            job.run_freely()

        def is_whole(share: float, ranks: list[Any], *more: object) -> bool:
            steps = share * sum(rank["steps_captured"] for rank in ranks) / count
            results = capture(site, group, *flags, max(1, int(steps)), *more)[0]
            return all(rank["state"] == "done" for rank in results)

        for _ in range(RUNS):
            group.leave_free(FREE_MB << 20)
            ranks, peak_mb = capture(site, group, *flags, FOREVER)
            assert group.oom_kills() == 0
            group.leave_free(FREE_MB << 20)
            fits_memory = is_whole(BUDGET_MB / 2 / peak_mb, ranks)

            group.set_limit(16 << 30)
            limit = ["--max-pause", f"{MAX_PAUSE_MS}ms"]
            ranks = capture(site, group, *flags, FOREVER, *limit)[0]
            pause_ms = max(rank["pause_ms"] for rank in ranks)
            yield (
                peak_mb,
                pause_ms,
                fits_memory and is_whole(MAX_PAUSE_MS / 2 / pause_ms, ranks, *limit),
            )


def measure() -> Iterator[Figure]:
    for count in (1, 8):
        for flags in ([], ["--with-stack"]):
            peaks, pauses, wholes = zip(*runs(count, [*flags]))
            yield Figure(
                f"Ranks: {count} {' '.join(flags)}: highest peak; longest pause; halves whole",
                f"{max(peaks):.0f} MB; {max(pauses):.0f} ms; {sum(wholes)} of {RUNS}",
                "",
                f"{FREE_MB} MB; {1.5 * MAX_PAUSE_MS:.0f} ms; all",
                max(peaks) < FREE_MB and max(pauses) <= 1.5 * MAX_PAUSE_MS and all(wholes),
            )
