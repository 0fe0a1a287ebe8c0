"""A pipeline parallel job: all forward passes, then all backward passes, with send and recv."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from faults.case import Case
from faults.jobs.data import BATCH
from faults.jobs.host_faults import HostFaults
from faults.jobs.model import FORWARD_SHARE, WIDTH, Model
from faults.jobs.work import work

MICROBATCHES = 3


class Pipeline:
    def __init__(self, case: Case, rank: int, faults: HostFaults) -> None:
        self._case, self._rank, self._faults = case, rank, faults
        self._is_last = rank == case.world_size - 1
        self._slots = MICROBATCHES + case.world_size - 1  # A step takes so many passes of a stage.
        self.model = Model(depth=1)

    def compute_gradients(self, step: int) -> None:
        case = self._case
        stage_s = work(case, self._rank, step).idle_s / self._slots
        if case.kind == "heavy_stage" and self._rank == case.rank and step >= case.start_step:
            stage_s += case.delay_s / MICROBATCHES
        passes = []
        for index in range(MICROBATCHES):
            inputs = self._receive_inputs().requires_grad_()
            if index == 0:
                # Every stage is on the critical path here, so the pipeline hides none of a delay.
                self._faults.before_forward(step)
            passes.append((inputs, self._run_stage(inputs, stage_s)))
        for inputs, outputs in passes:
            self._run_backward(inputs, outputs)
        norm = self.model.layers[0].linear.weight.grad.square().sum()
        dist.all_reduce(norm)  # As for clipping.

    def evaluate(self, seconds: float) -> None:
        for _ in range(MICROBATCHES):
            self._run_stage(self._receive_inputs(), seconds / FORWARD_SHARE / self._slots)

    def _receive_inputs(self) -> Any:
        inputs = torch.ones(BATCH, WIDTH)
        if self._rank > 0:
            dist.recv(inputs, self._rank - 1)
        return inputs

    def _run_stage(self, inputs: Any, seconds: float) -> Any:
        outputs = self.model(inputs, seconds)
        if not self._is_last:
            dist.send(outputs.detach(), self._rank + 1)
        return outputs

    def _run_backward(self, inputs: Any, outputs: Any) -> None:
        if self._is_last:
            outputs.square().mean().backward()
        else:
            gradient = torch.empty(BATCH, WIDTH)
            dist.recv(gradient, self._rank + 1)
            outputs.backward(gradient)
        if self._rank > 0:
            dist.send(inputs.grad, self._rank - 1)
