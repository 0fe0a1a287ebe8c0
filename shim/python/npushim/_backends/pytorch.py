"""PyTorch: torch_npu's profiler if the job has an NPU in use, else torch.profiler."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TYPE_CHECKING, Any, Iterator, Sequence

from npushim import _native, _private
from npushim._backends import kineto
from npushim._backends.base import JOB_PROFILER_IS_ON, Backend, CaptureError, Profiler, job_frames
from npushim._private import torch as private
from npushim._request import Request

if TYPE_CHECKING:
    from npushim._backends.torch_npu import TorchNpu

# Each has passed tests/serving/test_all_threads.py. PyTorch 2.13 crashes in it.
_SAFE_ON_ALL_THREADS = (("2", "14"),)


class PyTorch(Backend):
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.torch_npu: TorchNpu | None = None
        # The frameworks announce a device just before they say that it is initialised.
        self.announced_devices: set[tuple[str, int]] = set()
        # PyTorch's optimizers initialise torch_npu even in a job on the CPU, but open no NPU.
        self._has_left_npu_closed = False

    @property
    def _has_cuda(self) -> bool:
        # Under transfer_to_npu, torch.cuda answers for the NPU.
        return "torch_npu.contrib.transfer_to_npu" not in sys.modules

    def _uses(self, kind: str, module: Any) -> bool:
        return (kind, os.getpid()) in self.announced_devices or bool(module.is_initialized())

    @property
    def _ascend(self) -> TorchNpu | None:
        # torch_npu loads itself into every PyTorch process on its host, even one that needs no NPU.
        vendor = self.torch_npu
        uses_npu = vendor and self._uses("npu", vendor) and not self._has_left_npu_closed
        return vendor if uses_npu else None

    def look_for_device(self) -> None:
        vendor = self.torch_npu
        if vendor is not None and vendor.is_initialized():
            self._has_left_npu_closed = vendor.find_device() is None

    def may_open_device(self) -> bool:
        vendor = self.torch_npu
        return vendor is not None and self._has_left_npu_closed and vendor.thread_device() < 0

    @property
    def name(self) -> str:
        return "torch_npu" if self._ascend else "torch"

    def facts(self) -> _native.Facts:
        facts: _native.Facts = (
            self._ascend.facts()
            if self._ascend
            else {"backend_version": "torch.profiler", "accelerator": self._uses_cuda()}
        )
        facts["all_threads"] = not facts["accelerator"] and self._is_safe_on_all_threads()
        if private.dispatch_modes.find() is None:
            facts.setdefault("warnings", []).append(private.dispatch_modes.problem())
        return facts

    def _is_safe_on_all_threads(self) -> bool:
        return tuple(str(self.torch.__version__).split(".")[:2]) in _SAFE_ON_ALL_THREADS

    def _uses_cuda(self) -> bool:
        return self._has_cuda and self._uses("cuda", self.torch.cuda)

    def options(self) -> Sequence[str]:
        return self._ascend.options if self._ascend else (*kineto.SWITCHES, "trace_name")

    def obstacle(self) -> str | None:
        return _private.obstacle(private) or (self._ascend.obstacle() if self._ascend else None)

    def process_group(self) -> tuple[int, int] | None:
        distributed = self.torch.distributed
        if not (distributed.is_available() and distributed.is_initialized()):
            return None
        group = distributed.group.WORLD
        return group.rank(), group.size()

    def rendezvous(self) -> str:
        group = self.process_group()
        if group is None or group[1] < 2:
            return ""
        # A group that was made by hand may have no store, or one that Python cannot look into.
        with contextlib.suppress(AttributeError, KeyError, RuntimeError, TypeError):
            store = private.default_store.get()()
            while hasattr(store, "underlying_store"):
                store = store.underlying_store
            if not hasattr(store, "path"):
                return f"{store.host}:{store.port}"
            is_local = store.path.startswith(("/tmp/", "/var/tmp/", "/dev/shm/"))
            return f"{'localhost' if is_local else 'file'}:{store.path}"
        return ""

    def is_in_backward(self) -> bool:
        return bool(private.graph_task_id() != -1)

    def is_capturing_graph(self) -> bool:
        if self._ascend:
            return self._ascend.is_capturing_graph()
        cuda = self.torch.cuda
        is_on_cuda = self._has_cuda and cuda.is_initialized()
        return bool(is_on_cuda and cuda.is_current_stream_capturing())

    def can_interrupt(self) -> bool:
        return private.dispatch_modes() == 0 and not any(
            str(frame.f_globals.get("__name__")).startswith(private.UNINTERRUPTIBLE_MODULES)
            for frame in job_frames()
        )

    @contextlib.contextmanager
    def outside_compilation(self) -> Iterator[bool]:
        lock = private.lock_of_compiler()
        is_locked = lock is not None and lock.acquire(blocking=False)
        try:
            yield lock is None or is_locked
        finally:
            if is_locked:
                lock.release()

    def create(self, request: Request, rank: int) -> Profiler:
        if private.profiler_enabled():
            raise CaptureError(JOB_PROFILER_IS_ON)
        # A job's own capture may begin just before the job opens its device.
        if self._ascend and (request.is_own or self._ascend.find_device() is not None):
            return self._ascend.create(request, rank)
        if request.all_threads:
            from npushim._backends.all_threads import AllThreadsProfiler

            if self._ascend or self._uses_cuda():
                raise CaptureError(
                    "the job opened its device after the capture was armed; try again"
                )
            return AllThreadsProfiler(self.torch, request, rank, uses_cuda=False)
        return kineto.KinetoProfiler(self.torch, request, rank, self._uses_cuda())
