"""A tensor parallel job: each layer sums over the ranks, in both passes."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from faults.case import Case
from faults.jobs.data import BATCH, batches
from faults.jobs.host_faults import HostFaults
from faults.jobs.model import FORWARD_SHARE, WIDTH, Model
from faults.jobs.work import work

DEPTH = 2


class _MeanOverRanks(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Any, values: Any) -> Any:
        mean = values / dist.get_world_size()
        dist.all_reduce(mean)
        return mean

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _MeanOverRanks.forward(context, gradient)


class TensorParallel:
    def __init__(self, case: Case, rank: int, faults: HostFaults) -> None:
        self._case, self._rank, self._faults = case, rank, faults
        self._batches = batches(case, rank)
        self.model = Model(DEPTH)

    def compute_gradients(self, step: int) -> None:
        batch = next(self._batches)
        self._faults.before_forward(step)
        loss = self._loss(batch, *work(self._case, self._rank, step))
        loss.backward()
        self._faults.gather_losses(step, loss)

    def evaluate(self, seconds: float) -> None:
        self._loss(torch.ones(BATCH, WIDTH), seconds / FORWARD_SHARE, 0)

    def _loss(self, values: Any, idle_s: float, real_s: float) -> Any:
        for layer in self.model.layers:
            values = _MeanOverRanks.apply(layer(values, idle_s / DEPTH, real_s / DEPTH))
        return values.square().mean()
