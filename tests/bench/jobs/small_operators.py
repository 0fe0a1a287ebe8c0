"""A loop of many small operators, which notes when each iteration ends."""

from __future__ import annotations

import gc
import time
from typing import Any

import torch
from leash import iterations

OPERATORS = 420
x = torch.ones(2)
optimizer = torch.optim.SGD([torch.nn.Parameter(x)])
ends: list[float] = []
last_stop = (0, 0.0, 0.0)  # Iterations before it, its beginning and its end.
stop_trace = torch.profiler.profile.stop_trace


def timed_stop(profile: Any) -> None:
    global last_stop
    began = time.perf_counter()
    stop_trace(profile)
    last_stop = (len(ends), began, time.perf_counter())


def iterate() -> None:
    for _ in range(OPERATORS):
        x.add(x)
    optimizer.step()
    ends.append(time.perf_counter())


def inline_export_ms(count: int) -> float:
    with torch.profiler.profile() as profile:
        for _ in range(count):
            iterate()
    began = time.perf_counter()
    profile.export_chrome_trace("inline.json")
    profile.profiler = None
    return (time.perf_counter() - began) * 1000


def cost_of_last_capture_ms() -> list[float]:
    """The stop; the time since then less its iterations' usual time; the longest iteration."""
    first, stop_began, stop_ended = last_stop
    after = [stop_ended, *ends[first:]]
    spans = [end - begin for begin, end in zip(after, after[1:])]
    idle_began = time.perf_counter()
    for _ in range(1000):
        iterate()
    usual = (time.perf_counter() - idle_began) / 1000
    return [
        1000 * s for s in (stop_ended - stop_began, sum(spans) - len(spans) * usual, max(spans))
    ]


gc.freeze()  # A full collection of PyTorch's modules would land in one run or another.
torch.profiler.profile.stop_trace = timed_stop
for _ in iterations():
    iterate()
