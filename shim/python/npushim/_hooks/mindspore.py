"""Attaches to MindSpore. Every hook is outside the code that a graph is compiled from."""

from __future__ import annotations

import importlib
from typing import Any

from _npushim_boot import when_imported
from npushim import _control, _job_profiler, _process, _steps
from npushim._backends.mindspore import MindSpore
from npushim._capture import is_driving_profiler
from npushim._hooks import patch, trainers
from npushim._hooks.step_source import StepSource
from npushim._safety import contained

_MODEL = trainers.Trainer(
    "mindspore.train.callback._callback",
    "CallbackManager",
    "on_train_step_end",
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
    def __init__(self, backend: MindSpore) -> None:
        super().__init__(_steps.Priority.FRAMEWORK, "mindspore Model.train")
        self._backend = backend

    def announce(self) -> None:
        super().announce()
        if not _process.is_target or _process.backend is not self._backend:
            _process.qualify(self._backend)

    @contained
    def count(self, *arguments: Any) -> None:
        settings = arguments[1].original_args() if len(arguments) > 1 else {}
        sinks = settings.get("dataset_sink_mode") and settings.get("dataset_helper") is not None
        _steps.count(self.priority, self.name + (", one step a sink" if sinks else ""))


@contained
def install(mindspore: Any) -> None:
    backend = MindSpore(mindspore)

    def on_optimizer() -> None:
        patch.repair_all()
        _process.qualify(backend)

    patch.around(mindspore.nn.Optimizer, "__init__", before=on_optimizer)
    trainers.install(_MODEL, _ModelSteps(backend))
    trainers.install(_MINDFORMERS, StepSource(_steps.Priority.FRAMEWORK, "mindformers Trainer"))
    when_imported("mindspore.profiler.dynamic_profiler", _install_explicit_step)
    _watch_job_profiler(mindspore.profiler)

    if not _process.is_target or _process.backend.name == "none":
        _process.backend = backend
    _process.publish()


def _watch_job_profiler(profiler: Any) -> None:
    # Building a profiler already rewrites the settings that a running one reads.
    @contained
    def before_building() -> None:
        if not is_driving_profiler():
            _control.end_early("ended early, because the job built its own profiler")

    for name in ("profile", "Profiler"):
        patch.around(getattr(profiler, name, None), "__init__", before=before_building)
    interface = importlib.import_module("mindspore.profiler.profiler_interface").ProfilerInterface
    patch.around(interface, "init", before=_job_profiler.before_start)
    patch.around(interface, "clear", after=_job_profiler.after_stop)


@contained
def _install_explicit_step(module: Any) -> None:
    source = StepSource(_steps.Priority.VENDOR_CALL, "DynamicProfilerMonitor.step")
    patch.replace(module.DynamicProfilerMonitorBase, "step", source.counting)
