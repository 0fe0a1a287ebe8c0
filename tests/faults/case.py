"""One run of the benchmark: its job, its fault and the right answer."""

from __future__ import annotations

import dataclasses
from typing import Any

DATA, TENSOR, PIPELINE, DEVICE = JOBS = ("data", "tensor", "pipeline", "device")

# How a run shares the machine. Only one busy run goes at a time, beside light ones.
LIGHT, BUSY, ALONE = "light", "busy", "alone"


@dataclasses.dataclass(frozen=True)
class Expected:
    state: str
    causes: list[str]  # The first finding has one of these. Empty if there must be no finding.
    ranks: list[list[int]]  # It has one of these lists.
    function: str | None  # It has this function in `where`.


@dataclasses.dataclass(frozen=True)
class Case:
    kind: str
    job: str
    seed: int
    load: str
    world_size: int
    step_s: float  # Of a healthy step, without PyTorch's own time.
    real_share: float  # The part of a layer's time that is real arithmetic.
    workers: int  # Of each rank's data loader.
    sync_every: int  # The host waits for the device once in so many steps.
    spins: bool  # Whether it uses its core while it waits.
    rank: int  # The faulty one, if there is one.
    start_step: int  # The first step with the fault.
    fault_s: float  # From then until the question, unless the job stops.
    cost: float  # What the fault adds to the mean step, as a part of step_s.
    period: int  # In steps, for what repeats.
    expected: Expected

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.job}-{self.seed}"

    @property
    def is_healthy(self) -> bool:
        return not self.expected.causes

    @property
    def stops(self) -> bool:
        return self.expected.state in ("hung", "ended")

    @property
    def delay_s(self) -> float:
        """The time that the host must lose in each step, for the fault to have its cost."""
        if self.job != DEVICE:
            return self.cost * self.step_s
        # The queue hides a late host, except after a wait and once the queue has run empty.
        return self.step_s * min(self.cost * self.sync_every, 1 + self.cost - 1 / self.sync_every)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Case:
        return Case(**{**fields, "expected": Expected(**fields["expected"])})
