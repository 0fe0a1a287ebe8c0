"""Arming one job across many real daemons under mutual TLS, with a stand-in rank on each."""

from __future__ import annotations

import statistics
import sys
from typing import Any, Iterator, Sequence

from figures import TEST_JOBS, Figure, new_site, time_and_memory
from harness import BIN

RUNS = 5
REQUEST = ["nputrace", "--certs-dir", "certs", "--iterations", "2", "--hostname"]


def arm(site: Any, hosts: Sequence[str]) -> tuple[float, float]:
    """The command's time in ms, and its peak memory in MB."""
    seconds, megabytes = time_and_memory([BIN / "npuctl", *REQUEST, ",".join(hosts)], site.folder)
    return seconds * 1000, megabytes


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.ctl("certs", "init", "--dir", "certs")
        daemons = [site.neighbour(str(n)) for n in range(256)]
        hosts = [f"127.0.0.1:{each.start_tcp_daemon(site.folder / 'certs')}" for each in daemons]
        shims = [
            sys.executable,
            TEST_JOBS / "obedient_shims.py",
            *(each.runtime_dir for each in daemons),
        ]
        site.spawn(shims).expect("connected")
        together, in_turn = [], []
        for _ in range(RUNS):
            together.append(arm(site, hosts))
            in_turn.append(sum(arm(site, [host])[0] for host in hosts))
    ours, memory = map(statistics.median, zip(*together))
    theirs = statistics.median(in_turn)
    yield Figure(
        f"{len(hosts)} hosts armed under mutual TLS",
        f"{ours:.0f} ms, in {memory:.0f} MB: {theirs / ours:.1f} times faster",
        f"one npuctl after another: {theirs:.0f} ms",
        "5 times faster",
        theirs / ours >= 5,
    )
