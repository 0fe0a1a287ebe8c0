"""From a request until the ranks are armed, and until their file is checked."""

from __future__ import annotations

import random
import statistics
import sys
import time
from typing import Any, Iterator, NamedTuple, Sequence

import peers
from figures import JOBS, Figure, new_site, npuctl_ms, percentile
from harness import eventually

RUNS = 200
PEER_RUNS = 7
STEPS_OF_50_MS = """
    import time
    model, optimizer = make_model()
    due = time.monotonic()
    for i in iterations():
        backward(model, i)
        due = max(due + 0.05, time.monotonic())
        time.sleep(max(0, due - time.monotonic()))
        optimizer.step()
"""


class Peer(NamedTuple):
    armed: str = "stated: msMonitor 2.8 s, dynolog 3.6 s"
    written: str = "stated: dynolog 4.2 s"


def measure_peer() -> Peer:
    """Its requests come at random moments of the poller's period."""
    stated = Peer()
    if not peers.can_run():
        return stated
    taken, written = [], []
    with peers.polled_site() as site:
        job = peers.start_stock_job(site, STEPS_OF_50_MS)
        for run in range(PEER_RUNS):
            time.sleep(random.uniform(1, 6))
            seen = job.output.count(peers.TAKEN)
            eventually(lambda run=run: peers.request_trace(site, site.folder / f"t{run}.json"))
            began = time.perf_counter()
            eventually(lambda seen=seen: job.output.count(peers.TAKEN) > seen, "the poll")
            taken.append(time.perf_counter() - began)
            eventually(lambda run=run: list(site.folder.glob(f"t{run}_*.json")), "the trace")
            written.append(time.perf_counter() - began)
    name = f"PyTorch's poller under {peers.daemon_name()}"
    return Peer(
        f"{name}: {statistics.median(taken):.1f} s; {stated.armed}",
        f"{name}: {statistics.median(written):.1f} s; {stated.written}",
    )


def command_ms(site: Any, flags: Sequence[object]) -> float:
    request = [*flags, "nputrace", "--start-step", 10, "--iterations", 2]
    times = []
    for _ in range(RUNS):
        times.append(npuctl_ms(site, *request))
        site.ctl("cancel")
    return statistics.median(times)


def measure() -> Iterator[Figure]:
    peer = measure_peer()
    caller = [sys.executable, JOBS / "arming_times.py"]
    with new_site() as site:
        site.start_daemon()
        site.start_job(STEPS_OF_50_MS).run_freely()
        calls = site.spawn([*caller, site.runtime_dir / "control.sock", 1000])
        calls.wait()
        arming = [float(word) for word in calls.output.split()]
        whole = []
        for _ in range(21):
            time.sleep(random.uniform(0, 0.05))
            whole.append(npuctl_ms(site, "nputrace", "--iterations", 3, "--wait"))
    with new_site() as site:
        site.ctl("certs", "init", "--dir", "certs")
        port = site.start_tcp_daemon("certs")
        site.start_job(ranks=2)
        local, remote = (
            command_ms(site, []),
            command_ms(site, ["--certs-dir", "certs", "--port", port]),
        )

    median, slow = statistics.median(arming), percentile(arming, 99)
    yield Figure(
        "Request received to rank armed",
        f"{median:.2f} ms; {slow:.2f} ms at the 99th percentile",
        peer.armed,
        "1 ms; 5 ms",
        median <= 1 and slow <= 5,
    )
    yield Figure(
        "Whole `npuctl nputrace` command, local; over mutual TLS",
        f"{local:.1f} ms; {remote:.1f} ms",
        "the same",
        "10 ms; 25 ms",
        local <= 10 and remote <= 25,
    )
    seconds = statistics.median(whole) / 1000
    yield Figure(
        "Request to checked file, 3 steps of 50 ms",
        f"{seconds:.2f} s (the job's first: {whole[0] / 1000:.2f} s)",
        peer.written,
        "0.35 s",
        seconds <= 0.35,
    )
