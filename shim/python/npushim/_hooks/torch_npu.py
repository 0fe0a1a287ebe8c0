"""Attaches to torch_npu."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from _npushim_boot import when_imported
from npushim import _control, _job_profiler, _process, _steps
from npushim._backends.torch_npu import TorchNpu
from npushim._capture import is_driving_profiler
from npushim._hooks import patch, pytorch
from npushim._hooks.step_source import StepSource
from npushim._safety import contained

_DUMP = "tensor dump"


@contained
def install(profiler: Any) -> None:
    torch = sys.modules["torch"]
    pytorch.install(torch)
    vendor = pytorch.backend().torch_npu = TorchNpu(torch, profiler)

    # This also makes way for a capture that torch_npu's own daemon mode starts.
    interface = vendor.interface._ProfInterface
    patch.around(interface, "init_trace", before=_before_job_profile)
    patch.around(interface, "finalize_trace", after=_job_profiler.after_stop)
    patch.around(vendor.npu, "set_device", after=_on_set_device)
    patch.around(vendor.npu, "set_dump", before=_on_dump)
    patch.around(vendor.npu, "finalize_dump", after=_after_dump)
    when_imported("torch_npu.profiler.dynamic_profile", _install_explicit_step)
    pytorch.when_device_initialised("npu", vendor.npu)
    _process.publish()


@contained
def _install_explicit_step(dynamic_profile: Any) -> None:
    # torch_npu's optimizer hook holds the original function, so its calls are not counted.
    source = StepSource(_steps.Priority.VENDOR_CALL, "torch_npu dynamic_profile.step")
    patch.replace(dynamic_profile, "step", source.counting)


@contained
def _before_job_profile() -> None:
    _job_profiler.before_start()
    vendor = pytorch.backend().torch_npu
    if vendor is not None and not is_driving_profiler():
        with contextlib.suppress(RuntimeError):  # The job's own start will say what is wrong.
            vendor.finish_failed_stop()


@contained
def _on_set_device() -> None:
    # Once the job steps, the device of the thread that steps is the one that counts.
    if _process.is_stepping:
        pytorch.backend().look_for_device()
        _steps.publish_at_next_step()
    else:
        _process.publish()


@contained
def _on_dump() -> None:
    _process.obstacles[_DUMP] = "the job is dumping tensors, which cannot run with the profiler"
    _process.publish()
    _control.end_early("ended early, because the job began to dump tensors")


@contained
def _after_dump() -> None:
    _process.obstacles.pop(_DUMP, None)
    _process.publish()
