"""Whether real ranks on 64 real daemons agree on their steps when every link is slow."""

from __future__ import annotations

import statistics
import sys
import time
from typing import Iterator

from figures import JOBS, Figure, new_site
from harness import eventually

COUNT = 64
DELAY_MS = 100
RUNS = 5


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.ctl("certs", "init", "--dir", "certs")
        daemons = [site.neighbour(str(n)) for n in range(COUNT)]
        ports = [each.start_tcp_daemon(site.folder / "certs") for each in daemons]
        links = site.spawn([sys.executable, JOBS / "delayed_links.py", DELAY_MS, *ports])
        hosts = ["--certs-dir", "certs", "--hostname", links.expect(r"127\S+")[0]]
        site.spawn([sys.executable, JOBS / "clocked_ranks.py", *(d.runtime_dir for d in daemons)])
        eventually(lambda: len(site.json("status", *hosts)["processes"]) == COUNT)
        agreed, times = 0, []
        for _ in range(RUNS):
            time.sleep(3)  # Ranks catch up with the clock after a pause, so their pace is wrong.
            began = time.perf_counter()
            armed = site.json("nputrace", "--iterations", 2, *hosts)
            times.append(time.perf_counter() - began)
            ranks = site.json("wait", armed["id"], *hosts)["ranks"]
            windows = {(each["start_step"], each["steps_captured"]) for each in ranks}
            agreed += len(ranks) == COUNT and windows == {(armed["ranks"][0]["start_step"], 2)}
    yield Figure(
        f"{COUNT} hosts with {DELAY_MS} ms of delay each way: captures of the same steps on all",
        f"{agreed} of {RUNS}, armed in {statistics.median(times):.1f} s",
        target="all",
        met=agreed == RUNS,
    )
