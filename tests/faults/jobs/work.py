"""How much work a rank's model has in each step."""

from __future__ import annotations

import random
from typing import NamedTuple

from faults.case import Case


class Work(NamedTuple):
    idle_s: float
    real_s: float


def rank_in_turn(case: Case, step: int) -> int:
    """For faults that move from rank to rank. All ranks draw the same."""
    return random.Random(f"{case.seed}/{step}").randrange(case.world_size)


def work(case: Case, rank: int, step: int) -> Work:
    seconds = case.step_s * _length(case, step)
    idle_s, real_s = seconds * (1 - case.real_share), seconds * case.real_share
    extra_s = case.cost * case.step_s if step >= case.start_step else 0
    if case.kind == "slow_compute" and rank == case.rank:
        real_s += extra_s
    elif case.kind == "slow_device" and rank == case.rank:
        idle_s += extra_s
    elif case.kind == "uneven_lengths":
        # The longest batch sets the cost. The others are anywhere in the lower half.
        share = random.Random(f"{case.seed}/{step}/{rank}").uniform(0, 0.5)
        idle_s += extra_s * (1 if rank == rank_in_turn(case, step) else share)
    return Work(idle_s, real_s)


def _length(case: Case, step: int) -> float:
    """Of a healthy step, compared with the usual. It is equal on all ranks."""
    if case.kind == "warming_up":
        return 10 if step == 0 else 1 + case.cost * max(0, 1 - step / case.period)
    if case.kind == "two_lengths":
        return 1 + case.cost * (step % case.period == 0)
    if case.kind == "grouped_lengths":
        # A sampler that groups by length sorts each large group, longest first.
        jitter = random.Random(f"{case.seed}/{step}").uniform(0.9, 1.1)
        return (1.6 - 1.1 * (step % case.period) / case.period) * jitter
    return 1
