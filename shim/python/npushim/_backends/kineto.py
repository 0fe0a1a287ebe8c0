"""torch.profiler, on the CPU and CUDA."""

from __future__ import annotations

import contextlib
import functools
import gzip
import json
import os
import shutil
import sys
import tempfile
import time
from typing import Any, Callable, Iterator, Sequence

from npushim import _native
from npushim._backends.base import CaptureError, Output, Profiler
from npushim._backends.open_ranges import OpenRanges
from npushim._private import torch as private
from npushim._request import Request

SWITCHES = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")

_NEARLY_FULL_BYTES = 1 << 20
_PREPARE_ATTEMPTS = 5
_KINETO_PATIENCE_S = 1.9  # It allows itself 2 s.


class KinetoProfiler(Profiler):
    def __init__(self, torch: Any, request: Request, rank: int, uses_cuda: bool) -> None:
        super().__init__(request, rank)
        self._torch = torch
        self._on_cuda = request.wants("NPU") and uses_cuda
        kinds = torch.profiler.ProfilerActivity.__members__
        activities = [kinds["CPU"]] * request.wants("CPU") + [kinds["CUDA"]] * self._on_cuda
        if not activities:
            raise CaptureError("the process has no accelerator in use; use --activities CPU")
        self._ranges = OpenRanges(torch)
        self._prepared = False
        # Its own step() is never called: that would also advance PyTorch's global step count.
        with _own_activities(torch):
            self._profile = torch.profiler.profiler.profile(
                activities=activities, **{name: request.switch(name) for name in SWITCHES}
            )

    def prepare(self) -> None:
        _let_forked_children_exit()
        # If the process stalls or the clock leaps while it is being prepared, Kineto may give up in
        # silence, and then crash the job at the stop. Preparing anew sets it right.
        # This thread's own work, such as an import, is no stall.
        for _ in range(_PREPARE_ATTEMPTS):
            began = time.time() - time.thread_time()
            self._profile.profiler = None
            with _own_activities(self._torch):
                private.without_loading_inductor(type(self._profile).prepare_trace)(self._profile)
            if time.time() - time.thread_time() - began < _KINETO_PATIENCE_S:
                self._prepared = True
                return
        raise CaptureError(
            "the process stalled each time that the profiler was prepared; try again"
        )

    def start(self) -> None:
        self._profile.start_trace()
        self._prepared = False
        self._ranges.watch()
        distributed = self._torch.distributed
        if not (distributed.is_available() and distributed.is_initialized()):
            self._profile.add_metadata_json("distributedInfo", json.dumps({"rank": self.rank}))

    def step_range(self, step: int) -> contextlib.AbstractContextManager[Any]:
        scope: contextlib.AbstractContextManager[Any]
        scope = self._torch.profiler.record_function(f"ProfilerStep#{step}")
        return scope

    def stop(self) -> None:
        self._ranges.end_all()
        self._profile.stop_trace()

    def cleanups(self) -> Sequence[Callable[[], object]]:
        return (self._ranges.end_all, self._enable_if_only_prepared, self._disable)

    def silence_in_child(self) -> None:
        self._ranges.unwatch()
        private.enable_record_function(False)
        if self.request.switch("with_stack"):
            sys.setprofile(None)

    def write(self, steps: Sequence[int]) -> Output:
        request = self.request
        name = f"{request.host}_rank{self.rank}_pid{request.pid}.{request.id}.pt.trace.json"
        # The trace appears under its name only when it is whole and has its mode.
        with _scratch_folder(request.output_dir) as scratch:
            draft = os.path.join(scratch, name)
            with _plain_path(scratch) as folder:
                gil_held_s = self._export(os.path.join(folder, name))
            problem = self._check(draft, len(steps))
            draft = self._fit_storage_limit(draft)
            os.chmod(draft, os.stat(draft).st_mode & 0o640)
            suffix = os.path.basename(draft)[len(name) :]
            path = os.path.join(request.output_dir, (request.text("trace_name") or name) + suffix)
            if ".json" not in os.path.basename(path) and os.path.lexists(path):
                self.warnings.append(f"{path} exists and is no trace, so it is left as it is")
                path = os.path.join(request.output_dir, name + suffix)
            os.replace(draft, path)
        return Output(path, problem, gil_held_s)

    def _enable_if_only_prepared(self) -> None:
        # PyTorch has no call that undoes a prepare.
        if self._prepared and not private.profiler_enabled():
            private.start_trace(self._profile.profiler)

    def _disable(self) -> None:
        if private.profiler_enabled():
            private.on_profiler_stop()
            private.disable_unobserved()

    def _export(self, path: str) -> float:
        """Returns how long it held the GIL."""
        profile, self._profile = self._profile, None
        result = profile.profiler.kineto_results
        if private.has_stock_export(profile) and _native.save_kineto(
            result, result.trace_start_ns(), path
        ):
            return 0.0
        self.warnings.append(
            "this PyTorch can export only while training waits; the pause shows it"
        )
        began = time.thread_time()
        profile.export_chrome_trace(path)
        profile.profiler = result = None
        return time.thread_time() - began

    def _check(self, path: str, step_count: int) -> str | None:
        disk_is_full = _native.room(os.path.dirname(path))[1] < _NEARLY_FULL_BYTES
        if not os.path.exists(path):
            raise CaptureError("the profiler wrote no trace" + ": the disk is full" * disk_is_full)
        with open(path, "rb") as file:
            damage_at, (labels, kernels) = _native.check_json(
                file.fileno(), ["ProfilerStep#", 'kernel"']
            )
            os.fsync(file.fileno())
        if damage_at >= 0 and disk_is_full:
            raise CaptureError("the disk filled up while the trace was written, so it was removed")
        if damage_at >= 0:
            return f"the trace is damaged at byte {damage_at}, perhaps by an odd event name"
        if self._on_cuda and kernels == 0:
            return "the trace holds no kernels: none ran, or CUPTI could not attach"
        if self.request.wants("CPU") and labels < step_count:
            return f"the trace holds only {labels} of the {step_count} steps"
        return None

    def _fit_storage_limit(self, path: str) -> str:
        limit = (self.request.number("storage_limit_mb") or float("inf")) * 2**20
        if os.path.getsize(path) <= limit:
            return path
        with open(path, "rb") as plain, gzip.open(path + ".gz", "wb", compresslevel=3) as packed:
            shutil.copyfileobj(plain, packed, 1 << 20)
        if os.path.getsize(path + ".gz") > limit:
            raise CaptureError(
                "the trace is over --storage-limit even compressed, so it was removed"
            )
        self.warnings.append("the trace is compressed, to fit --storage-limit")
        return path + ".gz"


@functools.lru_cache(maxsize=None)
def _let_forked_children_exit() -> None:
    """Once Kineto has run, its static destructor waits for a thread that a child does not have."""
    os.register_at_fork(after_in_child=_native.skip_earlier_exit_handlers)


@contextlib.contextmanager
def _own_activities(torch: Any) -> Iterator[None]:
    """transfer_to_npu rebinds these members to torch_npu's, as it does torch.profiler.profile."""
    kinds = torch.profiler.ProfilerActivity
    rebound = {
        name: getattr(kinds, name)
        for name in ("CPU", "CUDA")
        if not isinstance(getattr(kinds, name), kinds)
    }
    try:
        for name in rebound:
            setattr(kinds, name, kinds.__members__[name])
        yield
    finally:
        for name, value in rebound.items():
            setattr(kinds, name, value)


@contextlib.contextmanager
def _scratch_folder(parent: str) -> Iterator[str]:
    """A TemporaryDirectory would also be removed by the exit of any child that the job forks."""
    folder = tempfile.mkdtemp(prefix=".npushim-", dir=parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _plain_path(folder: str) -> Iterator[str]:
    """Another name for `folder`. Kineto copies the path into the trace without escaping it."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        alias = f"/proc/self/fd/{fd}"
        yield alias if os.path.isdir(alias) else folder
    finally:
        os.close(fd)
