"""Wake-ups and memory while nothing is asked."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Iterator

import peers
from figures import Figure, new_site
from harness import TRAINING_LOOP

SECONDS = 20


def switches(pid: int, name: str = "") -> int:
    """How often the process's threads, or those of that name, have gone to sleep."""
    texts = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")]
    chosen = [text for text in texts if text.startswith(f"Name:\t{name}")]
    if not chosen:
        raise RuntimeError(f"no thread is named {name}")
    return sum(int(re.findall(r"\nvoluntary_ctxt_switches:\s*(\d+)", text)[0]) for text in chosen)


def rates(*threads: tuple[int, str]) -> list[float]:
    time.sleep(2)
    before = [switches(*each) for each in threads]
    time.sleep(SECONDS)
    return [(switches(*each) - count) / SECONDS for each, count in zip(threads, before)]


def megabytes(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def measure() -> Iterator[Figure]:
    their_daemon, their_poller = "stated: msMonitor 1,020; 9 MB", "stated: one poll every 2 to 5 s"
    if peers.can_run():
        with peers.polled_site() as site:
            job = peers.start_stock_job(site, TRAINING_LOOP)
            job.run(1)
            daemon_rate, poller_rate = rates((site.daemon.pid, ""), (job.pid, ""))
            their_poller = f"PyTorch's poller: {poller_rate:.1f}"
            if peers.dynolog:
                their_daemon = f"dynolog: {daemon_rate:,.0f}; {megabytes(site.daemon.pid):.0f} MB"
    with new_site() as site:
        site.ctl("certs", "init", "--dir", "certs")
        port = site.start_tcp_daemon("certs", "--state-dir", "state")
        job = site.start_job()
        site.capture(job, "--iterations", 1, "--certs-dir", "certs", "--port", port, run=3)
        daemon_rate, shim_rate = rates((site.daemon.pid, ""), (job.pid, "npushim\n"))
        memory = megabytes(site.daemon.pid)
    yield Figure(
        "Idle daemon: wake-ups a second; memory",
        f"{daemon_rate:.1f}; {memory:.1f} MB",
        their_daemon,
        "10; 16 MB",
        daemon_rate <= 10 and memory <= 16,
    )
    yield Figure(
        "Idle shim, apart from the recorder: wake-ups a second",
        f"{shim_rate:g}",
        their_poller,
        "none",
        shim_rate == 0,
    )
