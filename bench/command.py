"""The whole npuctl nputrace command, from its start until it exits with two ranks armed."""

from __future__ import annotations

import statistics
from typing import Any, Iterator, Sequence

from figures import Figure, milliseconds, new_site, percentile

RUNS = 200


def times_ms(site: Any, flags: Sequence[object]) -> list[float]:
    request = [*flags, "nputrace", "--start-step", 10, "--iterations", 2]
    times = []
    for _ in range(RUNS):
        times.append(milliseconds(lambda: site.ctl(*request)))
        site.ctl("cancel")
    return times


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.ctl("certs", "init", "--dir", "certs")
        port = site.start_tcp_daemon("certs")
        site.start_job(ranks=2)
        for way, flags in (
            ("local", []),
            ("mutual TLS, P-256", ["--certs-dir", "certs", "--port", port]),
        ):
            times = times_ms(site, flags)
            median = statistics.median(times)
            yield Figure(
                f"Whole `npuctl nputrace`, {way}",
                f"{median:.1f} ms (99th percentile {percentile(times, 99):.1f})",
                "msMonitor: 2.8 s (stated, not run)",
                "25 ms",
                median <= 25,
            )
