"""A training loop that times its own three phases, so that a sampler's shares can be checked."""

from __future__ import annotations

import gc
import time
from typing import Any, Callable

import torch
from leash import iterations

layer = torch.nn.TransformerEncoderLayer(64, nhead=4, dim_feedforward=256, batch_first=True)
model = torch.nn.TransformerEncoder(layer, num_layers=2)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
seconds: dict[str, float] = {}


def train() -> None:
    optimizer.zero_grad()
    model(torch.randn(16, 64, 64)).square().mean().backward()
    optimizer.step()


def count() -> None:
    total = 0
    for number in range(200_000):
        total += number


def collect() -> None:
    cycles: list[Any] = [[] for _ in range(20_000)]
    cycles.append(cycles)
    del cycles
    gc.collect(1)


phase: Callable[[], None]
for _ in iterations():
    for phase in (train, count, collect):
        began = time.perf_counter()
        phase()
        seconds[phase.__name__] = seconds.get(phase.__name__, 0) + time.perf_counter() - began
