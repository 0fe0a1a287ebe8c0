"""The faults in a rank's own code. kinds.py expects these functions in `where`, by name.

Those that do real work repeat it until a deadline, so that they cost the same on any machine.
"""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import queue
import threading
import time
from typing import Any, Iterator

import torch
import torch._dynamo
import torch.distributed as dist

from faults.case import Case
from faults.jobs.native import libc_with_gil
from faults.jobs.work import rank_in_turn

_LIVE_OBJECTS = 300_000
_MOST_SHAPES = 10_000
_RECOVERED_S = 2.5  # From the end of a past stall until the question.


def _for(seconds: float) -> Iterator[None]:
    """Ends after the round that comes closest to that time. There is at least one."""
    began = last = time.monotonic()
    yield
    while (now := time.monotonic()) + (now - last) / 2 < began + seconds:
        last = now
        yield


def free_garbage(seconds: float) -> None:
    for _ in _for(seconds):
        gc.collect()


def tokenize(seconds: float) -> None:
    for _ in _for(seconds):
        token = 0
        for value in range(5000):
            token = (token * 31 + value) % 50_000


def count_tokens(seconds: float) -> None:
    for _ in _for(seconds):
        counts: dict[int, int] = {}
        for token in range(5000):
            counts[token % 97] = counts.get(token % 97, 0) + 1


def scan_history(seconds: float) -> None:
    for _ in _for(seconds):
        best = 0
        for loss in range(5000):
            best = max(best, loss % 89)


def save_checkpoint(seconds: float) -> None:
    shard = torch.ones(1 << 16)
    with open("checkpoint", "wb") as file:
        for _ in _for(seconds):
            file.seek(0)  # Keeps the file small.
            torch.save(shard, file)
            file.flush()
            os.fsync(file.fileno())


def write_log(seconds: float) -> None:
    with open("metrics", "ab", buffering=0) as file:
        for _ in _for(seconds):
            file.write(b"loss 0.0\n" * 100)
            os.fsync(file.fileno())


def stage_buffers(seconds: float) -> None:
    pages = 1024
    for _ in _for(seconds):
        with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as buffer:
            buffer[:: mmap.PAGESIZE] = b"\1" * pages


def _normalize(values: Any) -> Any:
    return values - values.mean()


_compiled = torch.compile(_normalize, backend="eager", dynamic=False)
_lengths = iter(range(2, _MOST_SHAPES))


def normalize_batch(seconds: float) -> None:
    for _ in _for(seconds):
        _compiled(torch.ones(next(_lengths)))


def load_compiler() -> None:
    """The first compilation takes seconds, for its imports. The fork server pays for it once."""
    torch._dynamo.config.recompile_limit = _MOST_SHAPES
    torch._dynamo.config.accumulated_recompile_limit = _MOST_SHAPES
    normalize_batch(0)


def poll_service(seconds: float) -> None:
    time.sleep(seconds)


def renew_lease(seconds: float) -> None:
    time.sleep(seconds)


def upload_metrics(seconds: float) -> None:
    time.sleep(seconds)


def lock_cache() -> None:
    lock = threading.Lock()
    with lock:
        lock.acquire()


def call_extension() -> None:
    mutex = ctypes.create_string_buffer(128)  # All zeros is an unlocked mutex.
    libc_with_gil.pthread_mutex_lock(mutex)
    libc_with_gil.pthread_mutex_lock(mutex)


def check_loss() -> None:
    raise FloatingPointError("the loss is not finite")


def share_flag() -> None:
    dist.all_reduce(torch.ones(1))


_IN_EVERY_STEP = {
    "gc_on_one": free_garbage,
    "gc_on_random": free_garbage,
    "slow_writes": write_log,
    "recompilation": normalize_batch,
    "page_faults": stage_buffers,
    "slow_function": count_tokens,
    "slow_function_on_all": count_tokens,
    "sleep": poll_service,
}
_IN_SOME_STEPS = {"checkpoint": save_checkpoint, "intermittent": upload_metrics}
_FATAL = {"python_deadlock": lock_cache, "native_deadlock": call_extension, "exception": check_loss}


class HostFaults:
    def __init__(self, case: Case, rank: int) -> None:
        self._case = case
        self._rank = rank
        self._began: float | None = None
        self._texts: queue.SimpleQueue[float] = queue.SimpleQueue()
        if case.kind in ("gc_on_one", "gc_on_random"):
            self._heap: list[list[int]] = [[] for _ in range(_LIVE_OBJECTS)]
        if case.kind == "gil_hog" and rank == case.rank:
            threading.Thread(target=self._prepare_texts, daemon=True).start()

    def before_forward(self, step: int) -> None:
        if not self._strikes(step):
            return
        case, kind = self._case, self._case.kind
        if kind in _IN_EVERY_STEP:
            _IN_EVERY_STEP[kind](case.delay_s)
        elif kind in _IN_SOME_STEPS and (step - case.start_step) % case.period == 0:
            _IN_SOME_STEPS[kind](case.delay_s * case.period)
        elif kind in _FATAL:
            _FATAL[kind]()
        elif kind == "past_stall" and step == case.start_step:
            renew_lease(case.fault_s - _RECOVERED_S)
        elif kind == "gradual":
            self._began = self._began or time.monotonic()
            scan_history(2 * case.delay_s * min(1, (time.monotonic() - self._began) / case.fault_s))
        elif kind == "gil_hog" and self._texts.empty():
            # The rank gets some work done between its waits for the GIL.
            self._texts.put(case.delay_s + min(case.delay_s, case.step_s) / 2)

    def gather_losses(self, step: int, loss: Any) -> None:
        """The only all_gather. gloo waits for ever if a rank calls another collective instead."""
        kind = self._case.kind if self._strikes(step) else None
        if kind == "wrong_collective":
            share_flag()
        elif kind != "skipped_collective" or step != self._case.start_step:
            losses = [torch.empty(1) for _ in range(self._case.world_size)]
            dist.all_gather(losses, loss.detach().reshape(1))

    def _strikes(self, step: int) -> bool:
        case = self._case
        if step < case.start_step:
            return False
        if case.kind == "gc_on_random":
            return self._rank == rank_in_turn(case, step)
        return self._rank == case.rank or case.kind == "slow_function_on_all"

    def _prepare_texts(self) -> None:
        for seconds in iter(self._texts.get, None):
            tokenize(seconds)
