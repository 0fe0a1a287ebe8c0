"""Attaches to MindSpore. Every hook is outside the code that a graph is compiled from."""

from __future__ import annotations

from typing import Any

from _npushim_boot import when_imported
from npushim._backends.mindspore import MindSpore
from npushim._captures import Captures
from npushim._hooks import patch, trainers
from npushim._hooks.step_source import StepSource
from npushim._job_profiler import JobProfiler
from npushim._private import mindspore as private
from npushim._safety import contained
from npushim._steps import Priority, Steps

_MODEL = trainers.Trainer(
    *private.CALLBACK_MANAGER,
    step="on_train_step_end",
    preludes=("on_train_begin", "on_train_step_begin"),
)
# MindFormers trains graphs through Model.train, and has a loop of its own for PyNative mode.
_MINDFORMERS = trainers.Trainer(
    "mindformers.pynative.callback.callback",
    "CallbackHandler",
    "on_step_end",
    preludes=("on_train_begin", "on_step_begin"),
)


class _ModelSteps(StepSource):
    def __init__(self, steps: Steps, backend: MindSpore) -> None:
        super().__init__(steps, Priority.FRAMEWORK, "mindspore Model.train")
        self._backend = backend

    def announce(self) -> None:
        super().announce()
        connection = self.steps.connection
        if not connection.is_target or connection.backend is not self._backend:
            connection.qualify(self._backend)

    @contained
    def count(self, *arguments: Any) -> None:
        settings = arguments[1].original_args() if len(arguments) > 1 else {}
        sinks = settings.get("dataset_sink_mode") and settings.get("dataset_helper") is not None
        self.steps.count(self.priority, self.name + (", one step a sink" if sinks else ""))


class MindSporeHooks:
    def __init__(self, steps: Steps, captures: Captures, mindspore: Any) -> None:
        self._steps, self._captures = steps, captures
        self._backend = MindSpore(mindspore)
        steps.guard.run(self._hook_steps, mindspore)
        captures.guard.run(self._watch_job_profiler, mindspore.profiler)
        steps.connection.offer(self._backend)
        steps.connection.publish()

    def _hook_steps(self, mindspore: Any) -> None:
        steps = self._steps
        patch.around(mindspore.nn.Optimizer, "__init__", before=self._on_optimizer)
        trainers.install(_MODEL, _ModelSteps(steps, self._backend))
        trainers.install(_MINDFORMERS, StepSource(steps, Priority.FRAMEWORK, "mindformers Trainer"))
        when_imported("mindspore.profiler.dynamic_profiler", steps.guard(self._hook_monitor))

    def _on_optimizer(self) -> None:
        self._steps.repair_hooks()
        self._steps.connection.qualify(self._backend)

    def _hook_monitor(self, module: Any) -> None:
        source = StepSource(self._steps, Priority.VENDOR_CALL, "DynamicProfilerMonitor.step")
        patch.replace(module.DynamicProfilerMonitorBase, "step", source.counting)

    def _watch_job_profiler(self, profiler: Any) -> None:
        for name in ("profile", "Profiler"):
            patch.around(getattr(profiler, name, None), "__init__", before=self._before_building)
        job = JobProfiler(self._captures)
        patch.around(private.interface.find(), "init", before=job.before_start)
        patch.around(private.interface.find(), "clear", after=job.after_stop)

    def _before_building(self) -> None:
        # Building a profiler already rewrites the settings that a running one reads.
        if not self._captures.is_driving_profiler():
            self._captures.end_early("ended early, because the job built its own profiler")
