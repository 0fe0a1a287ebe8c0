"""1,024 processes that poll as stock PyTorch does. It needs root, for a network namespace."""

from __future__ import annotations

import statistics
import sys
from typing import Iterator

import peers
from figures import JOBS, TEST_JOBS, Figure, new_site
from namespaces import isolate

COUNT = 1024


def measure() -> Iterator[Figure]:
    if not peers.can_run():
        yield Figure(f"Reply to each of {COUNT:,} pollers", "not run: it needs root")
        return
    for way, spread_s in (("spread over their 2 s period", 2), ("all at the same moment", 0)):
        with new_site() as site:
            isolate(site).start_daemon("--enable-ipc-monitor")
            pollers = site.spawn(
                [sys.executable, JOBS / "poller_swarm.py", COUNT, spread_s],
                {"PYTHONPATH": str(TEST_JOBS)},
            )
            pollers.wait()
        times = [float(word) for word in pollers.output.split()]
        late = sum(time > 40 for time in times)
        yield Figure(
            f"Reply to each of {COUNT:,} pollers, {way}",
            f"{statistics.median(times):.2f} ms (slowest {max(times):.1f}; {late} of {len(times):,} late)",
            "stated: dynolog under 100 a second",
            "40 ms for each",
            late == 0 and len(times) == COUNT * 5,
        )
