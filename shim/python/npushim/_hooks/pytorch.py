"""Attaches to PyTorch."""

from __future__ import annotations

import os
import sys
from typing import Any

from npushim import _compiler
from npushim._backends.pytorch import PyTorch
from npushim._captures import Captures
from npushim._hooks import patch, trainers
from npushim._hooks.optimizers import Optimizers
from npushim._job_profiler import JobProfiler
from npushim._private import torch as private
from npushim._recorder import add_flight_recorder
from npushim._safety import contained
from npushim._steps import Steps


class PyTorchHooks:
    def __init__(self, steps: Steps, captures: Captures) -> None:
        torch: Any = sys.modules["torch"]
        self.steps, self.captures = steps, captures
        self.connection = steps.connection
        self.guard = self.connection.guard
        self.backend = PyTorch(torch)
        self.optimizers = Optimizers(steps, self.backend)
        self.job_profiler = job = JobProfiler(captures)

        steps.guard.run(_compiler.attach)
        self.optimizers.install()
        steps.guard.run(trainers.install_for_pytorch, steps)

        patch.around(*private.prepare_profiler.place(), before=job.before_start)
        patch.around(*private.enable_profiler.place(), before=job.before_start)
        patch.around(*private.disable_profiler.place(), job.before_stop, job.after_stop)

        self.connection.offer(self.backend)
        if torch.distributed.is_available():
            patch.around(*private.update_default_group.place(), after=self._on_group)
            add_flight_recorder(private.gloo_flight_recorder)
            add_flight_recorder(private.nccl_flight_recorder)
            self._on_group()
        private.when_cuda_initialised(lambda: self.on_device("cuda"))
        self.connection.publish()

    @contained
    def on_device(self, kind: str) -> None:
        self.backend.announced_devices.add((kind, os.getpid()))
        self.steps.repair_hooks()
        self.connection.qualify(self.backend)
        self.steps.publish_at_next_step()  # It has not chosen which device yet.

    @contained
    def _on_group(self) -> None:
        if self.backend.process_group() is not None:
            self.steps.repair_hooks()
            self.connection.qualify(self.backend)
