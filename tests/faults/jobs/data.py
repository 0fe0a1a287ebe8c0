"""The data loader, and the faults in it."""

from __future__ import annotations

import threading
import time
from typing import Any, Iterator

import torch

from faults.case import Case
from faults.jobs.model import WIDTH
from faults.jobs.native import end_with_parent

BATCH = 8
MOST_STEPS = 3000


def augment(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pixel = 0
        for value in range(1000):
            pixel = (pixel * 31 + value) % 256


def fetch_remote(seconds: float) -> None:
    time.sleep(seconds)


def lock_shard() -> None:
    lock = threading.Lock()
    with lock:
        lock.acquire()


class Samples:
    def __init__(self, case: Case, rank: int) -> None:
        self._case = case
        self._is_faulty = rank == case.rank
        self._values = torch.randn(BATCH, WIDTH)
        # Workers load ahead and side by side, which hides a step's time for each of them.
        self._batch_s = case.workers * (case.step_s + case.delay_s) or case.delay_s

    def __len__(self) -> int:
        return MOST_STEPS * BATCH

    def __getitem__(self, index: int) -> Any:
        kind = self._case.kind
        if index // BATCH >= self._case.start_step:
            if kind == "slow_loader_on_all":
                fetch_remote(self._batch_s / BATCH)
            elif kind in ("slow_transform", "slow_worker") and self._is_faulty:
                augment(self._batch_s / BATCH)
            elif kind == "loader_deadlock" and self._is_faulty:
                lock_shard()
        return self._values[index % BATCH]


def batches(case: Case, rank: int) -> Iterator[Any]:
    loader = torch.utils.data.DataLoader(
        Samples(case, rank),
        batch_size=BATCH,
        num_workers=case.workers,
        worker_init_fn=lambda _: end_with_parent(),
        multiprocessing_context="fork" if case.workers else None,
    )
    return iter(loader)
