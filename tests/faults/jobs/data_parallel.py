"""A data parallel job, with DistributedDataParallel."""

from __future__ import annotations

import torch

from faults.case import Case
from faults.jobs.data import BATCH, batches
from faults.jobs.host_faults import HostFaults
from faults.jobs.model import FORWARD_SHARE, WIDTH, Model
from faults.jobs.work import work


class DataParallel:
    def __init__(self, case: Case, rank: int, faults: HostFaults) -> None:
        self._case, self._rank, self._faults = case, rank, faults
        self._batches = batches(case, rank)
        self.model = torch.nn.parallel.DistributedDataParallel(Model(depth=3))

    def compute_gradients(self, step: int) -> None:
        batch = next(self._batches)
        self._faults.before_forward(step)
        loss = self.model(batch, *work(self._case, self._rank, step)).square().mean()
        loss.backward()
        self._faults.gather_losses(step, loss)

    def evaluate(self, seconds: float) -> None:
        loss = self.model(torch.ones(BATCH, WIDTH), seconds / FORWARD_SHARE).mean()
        torch.distributed.all_reduce(loss)
