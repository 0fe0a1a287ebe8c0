"""The training loop that all jobs share."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any, Callable, Protocol

import torch
import torch.distributed as dist

from faults.case import DATA, DEVICE, PIPELINE, TENSOR, Case
from faults.jobs.async_device import AsyncDevice
from faults.jobs.data import MOST_STEPS
from faults.jobs.data_parallel import DataParallel
from faults.jobs.host_faults import HostFaults
from faults.jobs.pipeline import Pipeline
from faults.jobs.tensor_parallel import TensorParallel


class Job(Protocol):
    model: Any

    def compute_gradients(self, step: int) -> None: ...

    def evaluate(self, seconds: float) -> None: ...


JOBS: dict[str, Callable[[Case, int, HostFaults], Job]] = {
    DATA: DataParallel,
    TENSOR: TensorParallel,
    PIPELINE: Pipeline,
    DEVICE: AsyncDevice,
}


def train(case: Case, rank: int) -> None:
    progress = os.open("progress", os.O_WRONLY)
    if case.real_share == 1:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.manual_seed(case.seed)
    faults = HostFaults(case, rank)
    dist.init_process_group("gloo")
    job = JOBS[case.job](case, rank, faults)
    optimizer = torch.optim.SGD(job.model.parameters(), lr=1e-4)
    if case.kind == "killed_peers_wait" and rank == case.rank:
        os.write(progress, f"child {hold_connections()}\n".encode())
    dist.barrier()
    calm_gloo()

    os.write(progress, f"{rank} {time.monotonic()}\n".encode())
    for step in range(MOST_STEPS):
        job.compute_gradients(step)
        optimizer.step()
        optimizer.zero_grad()
        os.write(progress, f"{rank} {time.monotonic()}\n".encode())
        if case.kind == "evaluation" and (step + 1) % case.period == 0:
            with torch.no_grad():
                job.evaluate(case.cost * case.period * case.step_s)


def hold_connections() -> int:
    """Forks a child that keeps this rank's sockets open, so that gloo does not see the rank die."""
    if pid := os.fork():
        return pid
    time.sleep(120)
    os._exit(0)


def calm_gloo() -> None:
    """gloo's socket thread spins while another thread holds its lock, so it must not preempt it."""
    for thread in Path("/proc/self/task").iterdir():
        if (thread / "comm").read_text().strip() == "gloo_tcp_loop":
            os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))
