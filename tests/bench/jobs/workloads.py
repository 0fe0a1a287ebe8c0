"""A loop of the kind that its argument names, which measures each stop of the profiler."""

from __future__ import annotations

import os
import re
import sys
import time
from pathlib import Path
from typing import Any, Callable

import torch
from leash import iterations

from npushim import _native

x, image = torch.ones(2), torch.ones(2, 3, 16, 16)
model = torch.nn.TransformerEncoderLayer(8, 2, 8)
optimizer = torch.optim.AdamW(model.parameters())
last_stop: dict[str, Any] = {}
stop_trace = torch.profiler.profile.stop_trace


def operators() -> None:
    for _ in range(1000):
        x.add(x)


def training() -> None:
    model(torch.ones(4, 2, 8)).sum().backward()


def lists() -> None:
    for _ in range(200):
        torch.cat([image] * 25)


def labels() -> None:
    for _ in range(200):
        with torch.profiler.record_function("a long label " * 200):
            pass


def python() -> None:
    for i in range(1000):
        os.path.basename(str(i))


def status_bytes(name: str) -> int:
    return int(re.findall(name + r":\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def measured_stop(profile: Any) -> None:
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    last_stop.update(estimate=vars(_native.estimate()), resident=status_bytes("VmRSS"))
    began = time.process_time()
    stop_trace(profile)
    last_stop["stop_s"] = time.process_time() - began
    last_stop["stopped_at"] = time.process_time()


def last_costs() -> dict[str, Any]:
    """Call it once the trace is written, with no iteration since the stop."""
    return {
        **last_stop,
        "memory_bytes": status_bytes("VmHWM") - last_stop["resident"],
        "write_s": time.process_time() - last_stop["stopped_at"],
    }


work: Callable[[], None] = globals()[sys.argv[1]]
torch.profiler.profile.stop_trace = measured_stop
for _ in iterations():
    work()
    optimizer.step()
