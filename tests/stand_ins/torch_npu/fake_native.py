"""Records each call that would reach CANN, and writes raw data that the real parser reads.

Framework events come from PyTorch's own CPU profiler. A name in `faults` makes that call fail.
"""

import enum
import os
import struct
import time
from pathlib import Path

from torch._C import _autograd, _profiler

calls = []
faults = set()
state = {"initialised": False, "recording": None, "lazy": []}


class ProfilerActivity(enum.Enum):
    CPU = 1
    NPU = 2


def _called(name, **details):
    calls.append({"call": name, **details})
    if name in faults:
        raise RuntimeError(f"injected fault in {name}")


def _config(path, shapes, memory, stack, flops, modules, experimental):
    return {
        "path": path,
        "record_shapes": shapes,
        "profile_memory": memory,
        "with_stack": stack,
        "with_flops": flops,
        "with_modules": modules,
        **experimental,
    }


def _start(config, activities):
    wanted = sorted(activity.name for activity in activities)
    _called("start", activities=wanted, **config)
    if "silent_start" in faults:  # CANN refuses, and the native layer only logs it.
        return
    if "NPU" in wanted and "no_npu_data" not in faults:
        for part in ("host", "device_0"):
            data = Path(config["path"], "PROF_000001_20260101000000000_AAAA", part, "data")
            data.mkdir(parents=True)
            (data / "raw").write_bytes(bytes(2 << 20 if "large" in faults else 64))
    settings = _profiler.ProfilerConfig(
        _profiler.ProfilerState.KINETO, *[False] * 5, _profiler._ExperimentalConfig()
    )
    _autograd._prepare_profiler(settings, {_profiler.ProfilerActivity.CPU})
    _autograd._enable_profiler(settings, {_profiler.ProfilerActivity.CPU})
    state["recording"] = (config["path"], "CPU" in wanted)


def _tagged(tag, value):
    return struct.pack("<HI", tag, len(value)) + value


def _stop():
    if state["recording"] is not None:
        (path, wants_cpu), state["recording"] = state["recording"], None
        result = _autograd._disable_profiler()
        if wants_cpu:
            _write_framework_data(Path(path, "FRAMEWORK"), result)
    _called("stop")


def _write_framework_data(folder, result):
    folder.mkdir()
    result.save(str(folder / "stand_in.json"))
    to_monotonic = time.monotonic_ns() - time.time_ns()
    with open(folder / "torch.op_range", "wb") as file:
        for event in result.events():
            start = event.start_ns() + to_monotonic
            times = (start, start + event.duration_ns())
            fixed = struct.pack("<3q4QB?", *times, -1, os.getpid(), 1, 1, 0, 0, False)
            file.write(_tagged(1, fixed + _tagged(2, event.name().encode())))


def _lazy_init():
    if not state["initialised"]:
        _called("lazy_init")
        for callback in state["lazy"]:
            callback()
        state["initialised"] = True


class Event:
    record = wait = query = elapsed_time = synchronize = lambda self: None


class mstx:
    @staticmethod
    def range_start(message, stream=None, domain="default"):
        _called("range_start", message=message)
        return len(calls)

    @staticmethod
    def range_end(range_id, domain="default"):
        _called("range_end", message=calls[range_id - 1]["message"])


PROFILER = {
    "ProfilerActivity": ProfilerActivity,
    "NpuProfilerConfig": _config,
    "_ExperimentalConfig": dict,
    "_supported_npu_activities": lambda: set(ProfilerActivity),
    "_init_profiler": lambda path, activities: _called("init"),
    "_warmup_profiler": lambda config, activities: _called("warmup"),
    "_start_profiler": _start,
    "_stop_profiler": _stop,
    "_finalize_profiler": lambda: _called("finalize"),
    "_enable_profiler_in_child_thread": None,
    "_disable_profiler_in_child_thread": None,
    "_get_syscnt_enable": lambda: False,
    "_get_syscnt": lambda: 0,
    "_get_freq": lambda: 100,
    "_get_monotonic": time.monotonic_ns,
    "_get_host_uid": lambda: "0",
}

DEVICE = {
    "Event": Event,
    "mstx": mstx,
    "_lazy_init": _lazy_init,
    "_lazy_call": lambda call: call() if state["initialised"] else state["lazy"].append(call),
    "is_initialized": lambda: state["initialised"],
    "is_available": lambda: False,
    "is_current_stream_capturing": lambda: "capturing" in faults,
    "current_device": lambda: int(os.environ.get("LOCAL_RANK", "0")),
    "current_stream": lambda: None,
    "synchronize": lambda: _called("synchronize"),
    "set_dump": lambda path: None,
    "finalize_dump": lambda: None,
}
