"""torch.profiler, on the CPU and CUDA."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import shutil
import sys
import tempfile
import time
from typing import Any, Callable, Iterator, Sequence

from npushim import _native
from npushim._backends import kineto_thread
from npushim._backends.base import CaptureError, Output, Profiler
from npushim._backends.open_ranges import OpenRanges
from npushim._private import torch as private
from npushim._request import Request
from npushim._scratch import kept_from_filling, scratch_folder
from npushim._task import Task

SWITCHES = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")

_NEARLY_FULL_BYTES = 1 << 20
_LOCAL_RESERVE_BYTES = 1 << 30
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
        self._has_given_way = False
        self._python_hook: object = None
        self._pin: object = None
        # Its own step() is never called: that would also advance PyTorch's global step count.
        with _own_activities(torch):
            self._profile = torch.profiler.profiler.profile(
                activities=activities,
                **{name: request.switch(name) for name in SWITCHES},
                **self._settings(),
            )

    def _settings(self) -> dict[str, Any]:
        return {}

    def prepare(self) -> None:
        # If the process stalls or the clock leaps while it is being prepared, Kineto may give up in
        # silence, and then crash the job at the stop. Preparing anew sets it right.
        # This thread's own work, such as an import, is no stall.
        for _ in range(_PREPARE_ATTEMPTS):
            began = time.time() - time.thread_time()
            self._profile.profiler = None
            with kineto_thread.ended_after(), _own_activities(self._torch):
                private.without_loading_inductor(type(self._profile).prepare_trace)(self._profile)
            if time.time() - time.thread_time() - began < _KINETO_PATIENCE_S:
                self._prepared = True
                return
        raise CaptureError(
            "the process stalled each time that the profiler was prepared; try again"
        )

    def start(self) -> None:
        self._profile.start_trace()
        self._python_hook = sys.getprofile() if self.request.switch("with_stack") else None
        self._prepared = False
        # Python ends a daemon thread at the exit, and a profiler that is destroyed then crashes.
        self._pin = _native.pin_kineto()
        self._ranges.watch()
        distributed = self._torch.distributed
        if not (distributed.is_available() and distributed.is_initialized()):
            self._profile.add_metadata_json("distributedInfo", json.dumps({"rank": self.rank}))

    def describe(self, paused_s: float) -> None:
        hook, self._python_hook = self._python_hook, None
        _native.describe_recording(paused_s, "", True, self._on_cuda, hook)

    def step_range(self, step: int) -> contextlib.AbstractContextManager[Any]:
        scope: contextlib.AbstractContextManager[Any]
        scope = self._torch.profiler.record_function(f"ProfilerStep#{step}")
        return scope

    def describe_step(self, label: str) -> None:
        self._open_step.enter_context(self._torch.profiler.record_function(label))

    def stop(self) -> None:
        self._ranges.end_all()
        self._unpin()
        owner, name = private.disable_profiler.place()
        disable = getattr(owner, name)
        setattr(owner, name, _disable_on_another_thread)
        try:
            self._profile.stop_trace()
        finally:
            setattr(owner, name, disable)

    def release(self) -> bool:
        self._ranges.end_all()
        self.end_step()
        self._unpin()
        state = _native.detach_kineto()
        if state is not None:
            _native.free_kineto(state)
            private.on_profiler_stop()
            self.give_way()
        return state is not None

    def drop(self) -> bool:
        self._ranges.end_all()
        self.end_step()
        if _native.detach_kineto() is None:
            return False
        if self.request.switch("with_stack"):
            sys.setprofile(None)
        private.on_profiler_stop()
        return True

    def give_way(self) -> None:
        # The stop of an empty profiler ends the session, and leaves our buffers as they are.
        self._prepared, self._has_given_way = False, True
        private.enable_unobserved(*self._plain_settings())
        private.disable_unobserved()

    def cleanups(self) -> Sequence[Callable[[], object]]:
        return (self._ranges.end_all, self._enable_if_only_prepared, self._disable)

    def add_metadata(self, key: str, value: float | str) -> None:
        self._profile.add_metadata_json(key, json.dumps(value, ensure_ascii=False))

    def silence_in_child(self) -> None:
        self._ranges.unwatch()
        private.enable_record_function(False)
        _native.detach_kineto()  # Or the child's exit would destroy it, and crash.
        if self.request.switch("with_stack"):
            sys.setprofile(None)

    def write(self, steps: Sequence[int]) -> Output:
        request = self.request
        name = f"{request.host}_rank{self.rank}_pid{request.pid}.{request.id}.pt.trace.json"
        try:
            return self._write(name, len(steps))
        finally:
            self._free()

    def _write(self, name: str, step_count: int) -> Output:
        request, estimate = self.request, _native.estimate()
        if not estimate.fits_disk:
            raise CaptureError(
                f"the trace, of about {estimate.disk_bytes >> 20} MB, was not written, because it "
                "would have filled the job's disk; free some disk space, or choose another "
                "--log-file"
            )
        _native.prepare_folder(request.output_dir)
        # The trace appears under its name only when it is whole and has its mode.
        with scratch_folder(request.output_dir) as (scratch, plain_name):
            draft = os.path.join(scratch, name)
            with kept_from_filling(scratch, estimate.disk_bytes):
                gil_held_s = self._export(os.path.join(plain_name, name), estimate.disk_bytes)
            problem = self._check(draft, step_count)
            draft = self._fit_storage_limit(draft)
            os.chmod(draft, os.stat(draft).st_mode & 0o640)
            suffix = os.path.basename(draft)[len(name) :]
            path = os.path.join(request.output_dir, (request.text("trace_name") or name) + suffix)
            if ".json" not in os.path.basename(path) and os.path.lexists(path):
                self.warnings.append(f"{path} exists and is not a trace, so it was not changed")
                path = os.path.join(request.output_dir, name + suffix)
            os.replace(draft, path)
        return Output(path, problem, gil_held_s)

    def _unpin(self) -> None:
        pin, self._pin = self._pin, None
        if pin is not None:
            _native.free_kineto(pin)

    def _enable_if_only_prepared(self) -> None:
        # PyTorch has no call that undoes a prepare.
        if self._prepared and not private.profiler_enabled():
            private.start_trace(self._profile.profiler)

    def _disable(self) -> None:
        if private.profiler_enabled():
            self._unpin()
            private.on_profiler_stop()
            if not self._has_given_way or self._open_session():
                private.disable_unobserved()

    def _open_session(self) -> bool:
        """A stop without one would crash."""
        state = _native.detach_kineto()
        if state is not None:
            private.prepare_unobserved(*self._plain_settings())
            private.enable_unobserved(*self._plain_settings())
            _native.detach_kineto()
            _native.attach_kineto(state, 0)
        return state is not None

    def _plain_settings(self) -> tuple[Any, Any]:
        with _own_activities(self._torch):
            return private.plain_settings(self._torch.autograd.profiler.profile)

    def _export(self, path: str, expected_bytes: int) -> float:
        """Returns how long it held the GIL."""
        if self._save_and_free(path):
            return 0.0
        self.warnings.append(
            "this PyTorch can export the trace only while training is paused; the reported pause "
            "includes that time"
        )
        # So it goes to a local folder first, which does not hang.
        local = tempfile.gettempdir()
        if _native.free_disk(local) < 2 * expected_bytes + _LOCAL_RESERVE_BYTES:
            local = os.path.dirname(path)
        with scratch_folder(local) as (_, plain_name):
            draft = os.path.join(plain_name, os.path.basename(path))
            began = time.thread_time()
            self._profile.export_chrome_trace(draft)
            self._free()
            held_s = time.thread_time() - began
            if os.path.exists(draft):
                shutil.move(draft, path)
        return held_s

    def _save_and_free(self, path: str) -> bool:
        """Without the GIL. An empty path only frees."""
        result = self._profile.profiler.kineto_results
        return private.has_stock_export(self._profile) and _native.save_kineto(
            result, result.trace_start_ns(), path
        )

    def _free(self) -> None:
        if self._profile.profiler is not None:
            self._save_and_free("")
            self._profile.profiler = None

    def _check(self, path: str, step_count: int) -> str | None:
        disk_is_full = _native.free_disk(os.path.dirname(path)) < _NEARLY_FULL_BYTES
        if not os.path.exists(path):
            raise CaptureError("the profiler wrote no trace" + ": the disk is full" * disk_is_full)
        with open(path, "rb") as file:
            damage_at, (labels, kernels, operators) = _native.check_json(
                file.fileno(), ["ProfilerStep#", 'kernel"', 'cpu_op"']
            )
            os.fsync(file.fileno())
        if damage_at >= 0 and disk_is_full:
            raise CaptureError("the disk filled up while the trace was written, so it was removed")
        if damage_at >= 0:
            return (
                f"the trace is damaged at byte {damage_at}, perhaps because of an unusual event "
                "name"
            )
        if self._on_cuda and kernels == 0:
            return "the trace contains no kernels: none ran, or CUPTI could not attach"
        if self.request.wants("CPU") and labels < step_count:
            return f"the trace contains only {labels} of the {step_count} steps"
        if self.request.wants("CPU") and operators + kernels == 0:
            if self.missed_work:
                self.warnings[:] = [each for each in self.warnings if each != self.missed_work]
                return f"the trace contains no operators: {self.missed_work}"
            self.warnings.append("the trace contains no operators: the job was idle, or ran none")
        return None

    def _fit_storage_limit(self, path: str) -> str:
        limit = (self.request.number("storage_limit_mb") or float("inf")) * 2**20
        if os.path.getsize(path) <= limit:
            return path
        with open(path, "rb") as plain, gzip.open(path + ".gz", "wb", compresslevel=3) as packed:
            shutil.copyfileobj(plain, packed, 1 << 20)
        if os.path.getsize(path + ".gz") > limit:
            raise CaptureError(
                "the trace is over --storage-limit even after compression, so it was removed"
            )
        self.warnings.append("the trace is compressed, to fit --storage-limit")
        return path + ".gz"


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


def _disable_on_another_thread() -> Any:
    """This thread waits for it. kineto_state.h gives the reason."""
    state = _native.detach_kineto()
    if state is None:
        return private.disable_unobserved()
    results: list[Any] = []

    def disable() -> None:
        _native.attach_kineto(state, _native.estimate().memory_bytes)
        try:
            results.append(private.disable_unobserved())
        except Exception as error:
            results.append(error)

    try:
        task = Task(disable)
    except RuntimeError:
        disable()
    else:
        task.join()
    if isinstance(results[0], Exception):
        raise results.pop()
    return results.pop()
