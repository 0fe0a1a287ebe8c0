"""MindSpore's private names."""

from __future__ import annotations

from typing import Any

from npushim._private import Name

_PROFILER = "mindspore.profiler."

CALLBACK_MANAGER = ("mindspore.train.callback._callback", "CallbackManager")
_callback_manager = Name(
    ":".join(CALLBACK_MANAGER),
    without="Model.train has no steps unless it is given npushim.mindspore.StepCallback",
)

experimental_config = Name("mindspore.profiler:_ExperimentalConfig")
interface = Name(_PROFILER + "profiler_interface:ProfilerInterface")
context = Name(_PROFILER + "common.profiler_context:ProfilerContext")
path_manager = Name(_PROFILER + "common.profiler_path_manager:ProfilerPathManager")
record_function = Name(_PROFILER + "common.record_function:RecordFunction")

_UNPARSED = "a capture of the CPU alone cannot be parsed"
logger = Name(_PROFILER + "common.log:ProfilerLogger", without=_UNPARSED)
cpu_analysis = Name(_PROFILER + "platform.cpu_profiler:CPUProfilerAnalysis", without=_UNPARSED)


def setting(profiler_context: Any, keyword: str, asked: Any) -> Any:
    """What the profiler has made of a keyword. If it does not show, what was asked."""
    return getattr(getattr(profiler_context, "_profiler_params_mgr", None), keyword, asked)
