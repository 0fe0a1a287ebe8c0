"""MindSpore's profiler, driven like torch_npu's through the interface behind its profile object."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import json
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from npushim import _native, _private
from npushim._backends import ascend, ascend_output
from npushim._backends.ascend_device import device_key
from npushim._backends.base import (
    JOB_PROFILER_IS_ON,
    Backend,
    CaptureError,
    Output,
    Profiler,
    job_frames,
)
from npushim._private import mindspore as private
from npushim._request import Request

_SWITCHES = ("record_shapes", "profile_memory", "with_stack")
# The keyword of _ExperimentalConfig for each option that only the NPU side uses.
_DEVICE_KEYWORDS = {
    "profiler_level": "profiler_level",
    "aic_metrics": "aic_metrics",
    "l2_cache": "l2_cache",
    "msprof_tx": "mstx",
    "mstx_domain_include": "mstx_domain_include",
    "mstx_domain_exclude": "mstx_domain_exclude",
    "host_sys": "host_sys",
    "sys_io": "sys_io",
    "sys_interconnection": "sys_interconnection",
    "data_simplification": "data_simplification",
    "export_type": "export_type",
}
STEP_TIMES_FILE = "npushim_steps.json"


class MindSpore(Backend):
    def __init__(self, mindspore: Any) -> None:
        self.mindspore = mindspore
        config = inspect.signature(
            private.experimental_config.find() or _private.nothing
        ).parameters
        profile = inspect.signature(mindspore.profiler.profile).parameters
        self.keywords = {name: word for name, word in _DEVICE_KEYWORDS.items() if word in config}
        self.switches = [name for name in _SWITCHES if name in profile]

    @property
    def name(self) -> str:
        return "mindspore"

    @property
    def on_ascend(self) -> bool:
        return bool(self.mindspore.get_context("device_target") == "Ascend")

    def facts(self) -> _native.Facts:
        return {
            "backend_version": "MindSpore's profiler",
            "accelerator": self.on_ascend,
            "ascend_names": True,
            "refused_in_paths": ascend.REFUSED_IN_PATHS if self.on_ascend else None,
            "device": device_key(self._device_index()) if self.on_ascend else None,
        }

    def _device_index(self) -> int:
        return int(self.mindspore.get_context("device_id"))

    def options(self) -> Sequence[str]:
        return (*self.switches, *self.keywords, "analyse", "async_mode")

    def obstacle(self) -> str | None:
        if os.environ.get("MINDSPORE_DUMP_CONFIG"):
            return "MINDSPORE_DUMP_CONFIG is set, and a tensor dump cannot run with the profiler"
        return _private.obstacle(private) or ascend.msprof_obstacle(["PROFILING_MODE"])

    def process_group(self) -> tuple[int, int] | None:
        communication: Any = sys.modules.get("mindspore.communication.management")
        if communication is None or not communication.GlobalComm.INITED:
            return None
        return communication.get_rank(), communication.get_group_size()

    def can_interrupt(self) -> bool:
        # A graph is compiled from inside MindSpore's own frames.
        return all(
            frame.f_code.co_name not in ("compile", "_find_and_load") for frame in job_frames()
        )

    def create(self, request: Request, rank: int) -> Profiler:
        if private.interface.get().is_initialized:
            raise CaptureError(JOB_PROFILER_IS_ON)
        return _MindSporeProfiler(self, request, rank)


class _MindSporeProfiler(Profiler):
    def __init__(self, backend: MindSpore, request: Request, rank: int) -> None:
        super().__init__(request, rank)
        _native.check_folder(request.output_dir)
        self.traces_python &= backend.on_ascend
        self._backend = backend
        self._api = backend.mindspore.profiler
        self._on_npu = request.wants("NPU") and backend.on_ascend
        if not self._on_npu and not request.wants("CPU"):
            raise CaptureError("the process has no accelerator in use; use --activities CPU")
        self._interface = private.interface.get()
        self._context = private.context()
        self._paths = private.path_manager()
        self._borrowed = ascend.Borrowed(self._context, self._paths)
        self._path = ""
        self._step_times: dict[int, tuple[int, int]] = {}

    def prepare(self) -> None:
        api, request = self._api, self.request
        asked = self._settings()
        keywords = self._backend.keywords
        kinds = api.ProfilerActivity
        try:
            self._paths.init(ascend.worker_name(request), request.output_dir)
            self._context.rank_id = str(self.rank)
            # Its resets are reported below, and must not raise under -W error.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                api.profile(
                    activities=[kinds.CPU] * request.wants("CPU") + [kinds.NPU] * self._on_npu,
                    start_profile=False,
                    schedule=ascend.schedule(api, request),
                    experimental_config=private.experimental_config(
                        **{word: asked[name] for name, word in keywords.items()}
                    ),
                    **{name: asked[name] for name in self._backend.switches},
                )
        finally:
            self._borrowed.note_our_settings()
        effective = {
            name: private.setting(self._context, keywords.get(name, name), asked[name])
            for name in asked
        }
        if self._on_npu:
            self.warnings += ascend.reset_warnings(asked, effective)
        self.warnings += ascend.inert_warnings(
            request, (*keywords, *self._npu_only()), self._on_npu
        )
        self._interface.init()
        self._path = self._context.ascend_ms_dir
        self.growing_path = self._path if self._on_npu else None

    def start(self) -> None:
        self._interface.start()

    @contextlib.contextmanager
    def step_range(self, step: int) -> Iterator[None]:
        began = time.time_ns()
        with private.record_function(f"ProfilerStep#{step}"):
            yield
        self._step_times[step] = (began // 1000, time.time_ns() // 1000)

    def stop(self) -> None:
        self._interface.stop()
        self._interface.finalize()
        self._interface.clear()
        self._borrowed.give_back()

    def cleanups(self) -> Sequence[Callable[[], object]]:
        interface = self._interface
        # Each platform on its own, since the failure may have been in the sync before them.
        stops = [platform.stop for platform in interface.platform_profilers_set]
        return (*stops, interface.finalize, interface.clear, self._borrowed.give_back)

    def raw_folder(self) -> str | None:
        return self._path

    def write(self, steps: Sequence[int]) -> Output:
        output = ascend_output.check_raw(
            self._path, self.request, on_npu=self._on_npu, has_info=self._on_npu
        )
        # On the CPU, MindSpore's trace has no step labels.
        times = [
            {
                "step": step,
                "begin_us": self._step_times[step][0],
                "end_us": self._step_times[step][1],
            }
            for step in steps
        ]
        Path(self._path, STEP_TIMES_FILE).write_text(json.dumps(times))
        ascend_output.tighten_modes(self._path)
        return output

    def _npu_only(self) -> list[str]:
        # The CPU platform reads neither of these.
        return [] if self._backend.on_ascend else ["record_shapes", "with_stack"]

    def _settings(self) -> dict[str, Any]:
        api, request = self._api, self.request
        level = request.text("profiler_level").replace("Level_none", "LevelNone")
        settings: dict[str, Any] = {
            **{name: request.switch(name) for name in _SWITCHES},
            **ascend.plain_settings(request),
            "profiler_level": ascend.member(api.ProfilerLevel, level, "profiler_level"),
            "aic_metrics": ascend.member(
                api.AicoreMetrics, ascend.aic_metrics(request), "aic_metrics"
            ),
            "host_sys": [
                getattr(api.HostSystem, kind.upper()) for kind in request.items("host_sys")
            ],
            "export_type": [getattr(api.ExportType, request.text("export_type"))],
        }
        return {name: settings[name] for name in (*self._backend.switches, *self._backend.keywords)}


def parse(capture_dir: str) -> None:
    """Only in a process of its own."""
    if any(Path(capture_dir).glob("profiler_info_*.json")):
        # Its default is to simplify, whatever was recorded.
        recorded = ascend_output.recorded_setting(Path(capture_dir), "data_simplification")
        importlib.import_module("mindspore.profiler.profiler").analyse(
            capture_dir, max_process_number=1, data_simplification=recorded is not False
        )
        return
    # A CPU capture has no info file, which the offline parser needs; so the online one is set up.
    raw = next(Path(capture_dir, "FRAMEWORK").glob("cpu_op_execute_timestamp_*.txt"), None)
    if raw is None:
        raise CaptureError(f"{capture_dir} contains no raw data")
    context = private.context()
    context.rank_id = raw.stem.rpartition("_")[2]
    context.on_trace_ready_output_path = os.path.dirname(capture_dir)
    context.set_params(
        activities=[importlib.import_module("mindspore.profiler").ProfilerActivity.CPU]
    )
    context.ascend_ms_dir = capture_dir
    private.logger.get().init(capture_dir)
    private.cpu_analysis.get().online_analyse()
