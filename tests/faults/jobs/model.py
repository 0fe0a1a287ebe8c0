"""Tiny layers that take a set time."""

from __future__ import annotations

import functools
import time
from typing import Any

import torch

from faults.jobs.native import libc

WIDTH = 64
FORWARD_SHARE = 0.4
_DENSE_WIDTH = 1024
_MOST_ROWS = 16384


def run_kernel(seconds: float) -> None:
    """Stands in for an operator: it is native and releases the GIL, but leaves the core free."""
    if seconds > 0:
        libc.usleep(round(seconds * 1e6))


class _Kernel(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, values: Any, seconds: float) -> Any:
        context.seconds = seconds
        run_kernel(seconds * FORWARD_SHARE)
        return values.view_as(values)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        run_kernel(context.seconds * (1 - FORWARD_SHARE))
        return gradient, None


@functools.lru_cache(maxsize=None)
def _dense() -> tuple[Any, Any]:
    """An operator for real arithmetic, and its largest input. All ranks share their pages."""
    operator = torch.nn.Linear(_DENSE_WIDTH, _DENSE_WIDTH).requires_grad_(False)
    return operator, torch.ones(_MOST_ROWS, _DENSE_WIDTH)


@functools.lru_cache(maxsize=None)
def rows_per_second() -> float:
    """By processor time, which other processes do not change."""
    operator, inputs = _dense()
    rows, times = 512, []
    for _ in range(9):
        began = time.thread_time()
        operator(inputs[:rows])
        times.append(time.thread_time() - began)
    return rows / sorted(times)[len(times) // 2]


class Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, values: Any, idle_s: float, real_s: float = 0) -> Any:
        """With its backward pass, it waits for `idle_s` and computes for `real_s`."""
        if real_s:
            operator, inputs = _dense()
            operator(inputs[: max(1, round(real_s * rows_per_second()))])
        return _Kernel.apply(self.linear(values), idle_s)


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(Layer() for _ in range(depth))

    def forward(self, values: Any, idle_s: float, real_s: float = 0) -> Any:
        for layer in self.layers:
            values = layer(values, idle_s / len(self.layers), real_s / len(self.layers))
        return values
