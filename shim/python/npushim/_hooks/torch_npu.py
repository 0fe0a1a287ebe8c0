"""Attaches to torch_npu."""

from __future__ import annotations

import contextlib
from typing import Any

from _npushim_boot import when_imported
from npushim._backends.torch_npu import TorchNpu
from npushim._hooks import patch
from npushim._hooks.pytorch import PyTorchHooks
from npushim._hooks.step_source import StepSource
from npushim._private import torch_npu as private
from npushim._recorder import add_flight_recorder
from npushim._safety import contained
from npushim._steps import Priority

_DUMP = "tensor dump"


class TorchNpuHooks:
    def __init__(self, pytorch: PyTorchHooks, profiler: Any) -> None:
        self._pytorch, self._steps, self._captures = pytorch, pytorch.steps, pytorch.captures
        self.guard = self._captures.guard
        self._vendor = pytorch.backend.torch_npu = TorchNpu(pytorch.backend.torch, profiler)

        # This also makes way for a capture that torch_npu's own daemon mode starts.
        patch.around(*private.init_trace.place(), before=self._before_job_profile)
        patch.around(*private.finalize_trace.place(), after=pytorch.job_profiler.after_stop)
        patch.around(self._vendor.npu, "set_device", after=self._on_set_device)
        patch.around(self._vendor.npu, "set_dump", before=self._on_dump)
        patch.around(self._vendor.npu, "finalize_dump", after=self._after_dump)
        when_imported("torch_npu.profiler.dynamic_profile", self._steps.guard(self._hook_step))
        add_flight_recorder(private.flight_recorder)
        private.when_initialised(lambda: pytorch.on_device("npu"))
        pytorch.connection.publish()

    def _hook_step(self, dynamic_profile: Any) -> None:
        # torch_npu's optimizer hook holds the original function, so its calls are not counted.
        source = StepSource(self._steps, Priority.VENDOR_CALL, "torch_npu dynamic_profile.step")
        patch.replace(dynamic_profile, "step", source.counting)

    @contained
    def _before_job_profile(self) -> None:
        self._pytorch.job_profiler.before_start()
        if not self._captures.is_driving_profiler():
            with contextlib.suppress(RuntimeError):  # The job's own start will say what is wrong.
                self._vendor.finish_failed_stop()

    @contained
    def _on_set_device(self) -> None:
        # Once the job steps, the device of the thread that steps is the one that counts.
        if self._pytorch.connection.is_stepping:
            self._pytorch.backend.look_for_device()
            self._steps.publish_at_next_step()
        else:
            self._pytorch.connection.publish()

    @contained
    def _on_dump(self) -> None:
        reason = "the job is dumping tensors, which cannot run with the profiler"
        self._captures.set_obstacle(_DUMP, reason)
        self._captures.end_early("ended early, because the job began to dump tensors")

    @contained
    def _after_dump(self) -> None:
        self._captures.set_obstacle(_DUMP, None)
