"""The time that training loses at the end of a capture of about 50 MB, by the job's own clock."""

from __future__ import annotations

import statistics
import sys
from typing import Iterator

from figures import JOBS, Figure, new_site

ITERATIONS = 500
RUNS = 5


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.start_daemon()
        job = site.launch([sys.executable, JOBS / "small_operators.py"])
        site.processes(1)
        job.run(ITERATIONS)
        inline, stops, losses, stalls = [], [], [], []
        for _ in range(RUNS):
            inline.append(job.evaluate(f"inline_export_ms({ITERATIONS})"))
            job.run_freely()
            (rank,) = site.json("nputrace", "--iterations", ITERATIONS, "--wait")["ranks"]
            stop, loss, stall = job.evaluate("cost_of_last_capture_ms()")
            stops.append(stop)
            losses.append(loss)
            stalls.append(stall)
    median = statistics.median
    yield Figure(
        f"Training time lost beyond the profiler's stop ({median(stops):.0f} ms), "
        f"{rank['size_bytes'] / 2**20:.0f} MB trace",
        f"{median(losses):.0f} ms (worst run {max(losses):.0f}; longest stall {max(stalls):.0f})",
        f"export and free inline: {median(inline):.0f} ms",
        "A quarter of that",
        median(losses) <= median(inline) / 4,
    )
