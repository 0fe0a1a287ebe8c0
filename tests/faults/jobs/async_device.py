"""A job on an imitated accelerator. The host queues work, and waits for it only in some steps."""

from __future__ import annotations

import ctypes
import functools
import queue
import threading
from typing import Callable

import torch
import torch.distributed as dist

from faults.case import Case
from faults.jobs.data import batches
from faults.jobs.host_faults import HostFaults
from faults.jobs.model import WIDTH, Model, run_kernel
from faults.jobs.native import libc
from faults.jobs.work import work


class Device:
    """Runs tasks in order. After one fails it skips the rest, and the next wait raises."""

    def __init__(self, spins: bool) -> None:
        self._spins = spins
        self._tasks: queue.SimpleQueue[tuple[Callable[[], object], bool]] = queue.SimpleQueue()
        self._error: RuntimeError | None = None
        threading.Thread(target=self._run, name="device", daemon=True).start()

    def launch(self, task: Callable[[], object]) -> None:
        self._tasks.put((task, False))

    def synchronize(self) -> None:
        if self._spins:
            # In native code and without the GIL, as a driver spins.
            lock = ctypes.pointer(ctypes.c_int())
            libc.pthread_spin_init(lock, 0)
            libc.pthread_spin_lock(lock)
            self._tasks.put((lambda: libc.pthread_spin_unlock(lock), True))
            libc.pthread_spin_lock(lock)
        else:
            done = threading.Event()
            self._tasks.put((done.set, True))
            done.wait()
        if self._error:
            raise self._error

    def _run(self) -> None:
        for task, wakes_host in iter(self._tasks.get, None):
            try:
                if wakes_host or not self._error:
                    task()
            except RuntimeError as error:
                self._error = error


class AsyncDevice:
    def __init__(self, case: Case, rank: int, faults: HostFaults) -> None:
        self._case, self._rank, self._faults = case, rank, faults
        self._batches = batches(case, rank)
        self._device = Device(case.spins)
        self._gradients = torch.zeros(WIDTH, WIDTH)
        self.model = Model(depth=1)

    def compute_gradients(self, step: int) -> None:
        batch = next(self._batches)
        self._faults.before_forward(step)
        self.model(batch, 0).square().mean().backward()  # The host's part: it only dispatches.
        self._launch(work(self._case, self._rank, step).idle_s)
        if (step + 1) % self._case.sync_every == 0:
            self._device.synchronize()  # As to log the loss.

    def evaluate(self, seconds: float) -> None:
        self._launch(seconds)
        self._device.synchronize()

    def _launch(self, seconds: float) -> None:
        self._device.launch(functools.partial(run_kernel, seconds))
        self._device.launch(functools.partial(dist.all_reduce, self._gradients))
