"""The kinds of fault and of healthy run, and how a seed makes a case of each."""

from __future__ import annotations

import random
from typing import NamedTuple

from faults.case import ALONE, BUSY, DATA, DEVICE, JOBS, LIGHT, PIPELINE, TENSOR, Case, Expected

SYNCHRONOUS = (DATA, TENSOR, PIPELINE)
SYMMETRIC = (DATA, TENSOR)
WITH_LOADER = (DATA, TENSOR, DEVICE)

FROM_START_SHARE = 0.2
SPINNING_SHARE = 0.25


class Kind(NamedTuple):
    cause: str | None  # None for a healthy run.
    function: str | None = None
    jobs: tuple[str, ...] = JOBS
    load: str = LIGHT
    state: str = "slow"
    one_rank: bool = True  # Otherwise the ranks are alike, or take turns.
    from_start: bool = False  # Whether a comparison with peers shows it, with no healthy steps.
    world_sizes: tuple[int, ...] = (4, 4, 4, 2)
    workers: tuple[int, ...] = (0, 0, 1, 2)  # In the data parallel job.
    real_share: float = 0
    costs: tuple[float, float] = (0.4, 2.0)  # With PyTorch's own time, 0.4 is about 30% of a step.
    periods: tuple[int, int] = (2, 4)


# A rank loses time to these only while it computes, so each of two ranks computes on its own core.
_CONTENTION = Kind(
    "cpu_contention", None, SYMMETRIC, ALONE, world_sizes=(2,), workers=(0,), real_share=1
)._replace(from_start=True)
# It takes a majority to tell which rank is wrong.
_MISMATCH = Kind("collective_mismatch", None, SYMMETRIC, state="hung", world_sizes=(4,))
# Workers also hide PyTorch's own time in a step, so the least cost is higher.
_LOADER = Kind("data_loader", "augment", WITH_LOADER, costs=(0.7, 2))

FAULTS = {
    "slow_transform": Kind(
        "data_loader", "augment", WITH_LOADER, BUSY, from_start=True, workers=(0,)
    ),
    "slow_worker": _LOADER._replace(jobs=(DATA,), load=BUSY, from_start=True, workers=(1,)),
    "slow_loader_on_all": _LOADER._replace(function="fetch_remote", one_rank=False),
    "gc_on_one": Kind("garbage_collection", "free_garbage", SYNCHRONOUS, BUSY, from_start=True),
    "gc_on_random": Kind("garbage_collection", "free_garbage", SYNCHRONOUS, BUSY, one_rank=False),
    "neighbour": _CONTENTION._replace(costs=(1, 2)),
    "cpu_quota": _CONTENTION,
    "gil_hog": Kind("gil_contention", "tokenize", SYNCHRONOUS, BUSY, from_start=True),
    "checkpoint": Kind(
        "storage", "save_checkpoint", SYNCHRONOUS, BUSY, costs=(0.4, 1), periods=(8, 14)
    ),
    "slow_writes": Kind("storage", "write_log", JOBS, BUSY, from_start=True),
    "recompilation": Kind("compilation", "normalize_batch", SYNCHRONOUS, BUSY),
    "page_faults": Kind("memory", "stage_buffers", SYNCHRONOUS, BUSY, from_start=True),
    "slow_function": Kind("host_code", "count_tokens", JOBS, BUSY, from_start=True),
    "slow_function_on_all": Kind(
        "host_code", "count_tokens", SYMMETRIC, ALONE, one_rank=False, world_sizes=(2,)
    ),
    "sleep": Kind("host_code", "poll_service", from_start=True),
    "past_stall": Kind("host_code", "renew_lease"),
    "gradual": Kind("host_code", "scan_history", SYNCHRONOUS, BUSY, costs=(0.5, 1)),
    "intermittent": Kind("host_code", "upload_metrics", SYNCHRONOUS, from_start=True),
    "slow_compute": Kind("compute", "forward", SYMMETRIC, ALONE, from_start=True, real_share=0.1),
    "uneven_lengths": Kind("imbalance", None, (DATA,), one_rank=False, from_start=True),
    "heavy_stage": Kind("pipeline_stage", None, (PIPELINE,), from_start=True),
    "slow_link": Kind("network", None, SYMMETRIC, one_rank=False),
    "slow_device": Kind("compute", None, (DEVICE,)),
    "skipped_collective": _MISMATCH,
    "wrong_collective": _MISMATCH._replace(function="share_flag"),
    "loader_deadlock": Kind("data_loader", "lock_shard", WITH_LOADER, state="hung"),
    "python_deadlock": Kind("rank_stopped", "lock_cache", state="hung"),
    "native_deadlock": Kind("rank_stopped", "call_extension", state="hung"),
    "sigstop": Kind("rank_stopped", state="hung"),
    "killed_peers_exit": Kind("rank_died", state="ended"),
    "killed_peers_wait": Kind("rank_died", state="hung"),
    "exception": Kind("rank_died", "check_loss", state="ended"),
}

_HEALTHY = Kind(None, state="healthy", one_rank=False)

CONTROLS = {
    "plain": _HEALTHY,
    "warming_up": _HEALTHY._replace(periods=(3, 10)),
    "evaluation": _HEALTHY._replace(costs=(0.2, 0.5), periods=(15, 25)),
    "two_lengths": _HEALTHY._replace(costs=(0.5, 2)),
    "grouped_lengths": _HEALTHY._replace(periods=(8, 20)),
}

KINDS = {**FAULTS, **CONTROLS}


def make_case(name: str, seed: int, job: str | None = None) -> Case:
    """The same arguments give the same case. Naming the job that the seed picks changes nothing."""
    kind, draw = KINDS[name], random.Random(f"{name}/{seed}")
    drawn_job = draw.choice(kind.jobs)
    job = job or drawn_job
    if job not in kind.jobs:
        raise ValueError(f"{name} needs one of these jobs: {', '.join(kind.jobs)}")
    # A host that spins needs a core, or the ranks would really compete for one.
    spins = draw.random() < SPINNING_SHARE and job == DEVICE
    world_size = 2 if spins else draw.choice(kind.world_sizes)
    rank = draw.randrange(world_size)
    step_s = round(draw.uniform(0.05, 0.11), 3)
    from_start = draw.random() < FROM_START_SHARE and kind.from_start
    cost = round(draw.uniform(*kind.costs), 2)
    return Case(
        kind=name,
        job=job,
        seed=seed,
        load=ALONE if spins else kind.load,
        world_size=world_size,
        step_s=step_s,
        real_share=kind.real_share,
        workers=draw.choice(kind.workers) if job == DATA else 0,
        sync_every=draw.randint(2, 5) if job == DEVICE else 1,
        spins=spins,
        rank=rank,
        start_step=0 if from_start else round(draw.uniform(2.8, 3.6) / step_s),
        fault_s=round(draw.uniform(4, 6), 1),
        cost=round(cost) if name == "neighbour" else cost,  # Each neighbour takes an equal share.
        period=draw.randint(*kind.periods),
        expected=_expected(name, rank),
    )


def _expected(name: str, rank: int) -> Expected:
    kind = KINDS[name]
    if name == "slow_device":
        # The host cannot tell a slow device from a slow link. It must not blame a waiting rank.
        return Expected(kind.state, ["compute", "network", "unknown"], [[], [rank]], None)
    causes = [kind.cause] if kind.cause else []
    return Expected(kind.state, causes, [[rank] if kind.one_rank else []], kind.function)
