"""Attaches to MindSpore. Every hook is outside the code that a graph is compiled from."""

from __future__ import annotations

import importlib
from typing import Any

from _npushim_boot import when_imported
from npushim import _control, _job_profiler, _process, _steps
from npushim._backends.mindspore import MindSpore
from npushim._capture import is_driving_profiler
from npushim._hooks import patch
from npushim._safety import contained

_MODEL_SOURCE = "mindspore Model.train"


@contained
def install(mindspore: Any) -> None:
    backend = MindSpore(mindspore)

    @contained
    def before_training() -> None:
        _steps.announce(_steps.Priority.FRAMEWORK, _MODEL_SOURCE)
        _process.qualify(backend)

    patch.around(mindspore.nn.Optimizer, "__init__", before=lambda: _process.qualify(backend))
    manager = importlib.import_module("mindspore.train.callback._callback").CallbackManager
    patch.around(manager, "on_train_begin", before=before_training)
    patch.after_return(manager, "on_train_step_end", _on_model_step)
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
def _on_model_step(_manager: Any, run_context: Any) -> None:
    arguments = run_context.original_args()
    sinks = arguments.get("dataset_sink_mode") and arguments.get("dataset_helper") is not None
    _steps.count(_steps.Priority.FRAMEWORK, _MODEL_SOURCE + (", one step a sink" if sinks else ""))


@contained
def _install_explicit_step(module: Any) -> None:
    patch.after_return(
        module.DynamicProfilerMonitorBase,
        "step",
        lambda *_: _steps.count(_steps.Priority.VENDOR_CALL, "DynamicProfilerMonitor.step"),
    )
