"""torch_npu's private names."""

from __future__ import annotations

from typing import Any

from npushim._private import Name, nothing

_INTERFACE = "torch_npu.profiler.profiler_interface:"
_TASKS = "torch_npu.profiler.analysis.prof_view.cann_parse._cann_export:"

when_initialised = Name(
    "torch_npu.npu:_lazy_call", without="an NPU is noticed only at the next step", fallback=nothing
)
# In older versions, current_device() opens a device for a thread that has none.
thread_device = Name(
    "torch_npu._C:_npu_getDeviceWithoutSet", "torch_npu.npu:current_device", without=""
)
check_path = Name(
    "torch_npu.profiler._profiler_path_creator:PathManager.check_input_directory_path",
    without="an output folder that the profiler does not accept makes the capture fail when it starts",
    fallback=nothing,
)

experimental_config = Name("torch_npu.profiler:_ExperimentalConfig")
path_creator = Name(_INTERFACE + "ProfPathCreator")
init_trace = Name(_INTERFACE + "_ProfInterface.init_trace")
finalize_trace = Name(_INTERFACE + "_ProfInterface.finalize_trace")
init_profiler = Name(_INTERFACE + "_init_profiler")
stop_profiler = Name(_INTERFACE + "_stop_profiler")
finalize_profiler = Name(_INTERFACE + "_finalize_profiler")
# The versions that lack these two have nothing for them to undo.
disable_event_record = Name(_INTERFACE + "_disable_event_record", without="", fallback=nothing)
uninstall_flops = Name(_INTERFACE + "FlopsHookManager.uninstall", without="", fallback=nothing)

_RACE = "parsing a very small capture may lose its timeline"
export_task = Name(_TASKS + "CANNExportParser", without=_RACE)
timeline_task = Name(_TASKS + "CANNTimelineParser", without=_RACE)

flight_recorder = Name("torch_npu._C:_distributed_c10d._dump_hccl_trace_json", without="")


def take_interface(profile: Any) -> Any:
    """The _ProfInterface behind a profile object, which is of no more use."""
    profile.stopped = True  # Or its finalizer would stop whichever profiler is on then.
    return profile.prof_if


def setting(config: Any, keyword: str, asked: Any) -> Any:
    """What an _ExperimentalConfig has made of a keyword. If it does not show, what was asked."""
    return getattr(config, "_" + keyword, asked)


def turn_off(config: Any, keyword: str) -> None:
    setattr(config, "_" + keyword, False)
