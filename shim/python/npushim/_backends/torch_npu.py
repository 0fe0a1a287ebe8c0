"""torch_npu's profiler.

profile.start, step and stop swallow every error, and print warnings into the job's output. So the
profile object is only built, and the interface behind it is driven directly, which does raise.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import inspect
import sys
import time
import warnings
from typing import Any, Callable, Iterator, Sequence

from npushim import _native, _private
from npushim._backends import ascend, ascend_output
from npushim._backends.ascend_device import device_key
from npushim._backends.base import CaptureError, Output, Profiler
from npushim._backends.kineto import SWITCHES
from npushim._backends.open_ranges import OpenRanges
from npushim._private import torch as torch_private
from npushim._private import torch_npu as private
from npushim._request import Request
from npushim._task import remove_tree

# The options that _ExperimentalConfig takes under the same name, and that only the NPU side uses.
_DEVICE_OPTIONS = (
    "profiler_level",
    "aic_metrics",
    "l2_cache",
    "op_attr",
    "msprof_tx",
    "mstx_domain_include",
    "mstx_domain_exclude",
    "host_sys",
    "sys_io",
    "sys_interconnection",
)
_OTHER_OPTIONS = ("data_simplification", "export_type", "gc_detect_threshold")
_MARKER_LIBRARY = "libms_tools_ext.so"
_WATCHER_PATIENCE_S = 10


class TorchNpu:
    """What the installed version can do. Its number does not tell, so signatures are read."""

    def __init__(self, torch: Any, profiler: Any) -> None:
        self.torch = torch
        self.profiler = profiler
        self.npu: Any = sys.modules["torch_npu.npu"]
        self._device: int | None = None
        self.half_stopped: Any = None  # The interface of a profile whose stop has failed.
        taken = inspect.signature(private.experimental_config.find() or _private.nothing).parameters
        # The keyword for each option that this version has.
        self.keywords = {name: name for name in _DEVICE_OPTIONS + _OTHER_OPTIONS if name in taken}
        if "mstx" in taken:
            self.keywords["msprof_tx"] = "mstx"
        self.options = (*SWITCHES, *self.keywords, "analyse", "async_mode")
        self._rejects_odd_paths = _rejects_odd_paths()

    def is_initialized(self) -> bool:
        return bool(self.npu.is_initialized())

    def is_capturing_graph(self) -> bool:
        # Older CANN versions have no graph capture, and raise when asked about it.
        with contextlib.suppress(AttributeError, RuntimeError):
            return bool(self.npu.is_current_stream_capturing())
        return False

    def thread_device(self) -> int:
        """The index of this thread's device, or -1."""
        if not self.is_initialized():
            return -1
        with contextlib.suppress(RuntimeError):  # The device is in a fault.
            return int(private.thread_device())
        return -1

    def find_device(self) -> int | None:
        """The device that the job uses, if it has opened one. That of this thread comes first."""
        index = self.thread_device()
        if index >= 0:
            self._device = index
        elif self._device is None and self.is_initialized():
            # Another thread may use the first device, without having chosen it.
            with contextlib.suppress(AssertionError, RuntimeError):
                self._device = 0 if self.npu.memory_reserved(0) else None
        return self._device

    def facts(self) -> _native.Facts:
        device = self.find_device()
        return {
            "backend_version": "this version of torch_npu",
            "accelerator": True,
            "ascend_names": self._rejects_odd_paths,
            "refused_in_paths": ascend.REFUSED_IN_PATHS,
            "device": None if device is None else device_key(device),
        }

    def obstacle(self) -> str | None:
        variables = ("PROFILING_MODE", "PROFILER_SAMPLECONFIG")
        return _private.obstacle(private) or ascend.msprof_obstacle(variables)

    def finish_failed_stop(self) -> None:
        """Up to 2.10, a stop whose device sync fails leaves CANN started, and cannot be repeated.

        The next profile would record nothing. So, before it, one is started and stopped in vain.
        """
        failed = self.half_stopped
        if failed is None or torch_private.profiler_enabled():
            return
        try:
            private.init_profiler(failed.prof_path, failed.activities)
            failed.start_trace()
            failed.stop_trace()
            self.half_stopped = None
        finally:
            private.finalize_profiler()
            remove_tree(failed.prof_path)

    def create(self, request: Request, rank: int) -> Profiler:
        device = self.find_device()
        if device and self.thread_device() < 0 and request.wants("NPU"):
            raise CaptureError(
                f"the job uses NPU {device} on another thread, and the profiler would open NPU 0 "
                "on this thread; set NPUD_STEP_FN to the step function of the thread that runs "
                "the model"
            )
        return _NpuProfiler(self, request, rank)


class _NpuProfiler(Profiler):
    def __init__(self, vendor: TorchNpu, request: Request, rank: int) -> None:
        super().__init__(request, rank)
        _native.check_folder(request.output_dir)
        self.traces_python |= request.switch("with_modules") and request.wants("CPU")
        self._vendor = vendor
        self._ranges = OpenRanges(vendor.torch)
        self._paths = private.path_creator()
        self._borrowed = ascend.Borrowed(self._paths)
        self._interface: Any = None
        self._is_only_warm = False
        self._recorded = False
        self._has_markers = False

    def prepare(self) -> None:
        api, request = self._vendor.profiler, self.request
        self._vendor.finish_failed_stop()
        config = self._experimental_config()
        self._paths.init(worker_name=ascend.worker_name(request), dir_name=request.output_dir)
        self._borrowed.note_our_settings()
        profile = api.profile(
            activities=[
                getattr(api.ProfilerActivity, a) for a in ("CPU", "NPU") if request.wants(a)
            ],
            schedule=ascend.schedule(api, request),
            experimental_config=config,
            **{name: request.switch(name) for name in SWITCHES},
        )
        self._interface = private.take_interface(profile)
        try:
            self._interface.init_trace()
        finally:
            self._borrowed.note_our_settings()
        self.growing_path = self._interface.prof_path
        if not self.growing_path:
            raise CaptureError(
                "torch_npu's profiler is off, because msprof controlled profiling when torch_npu "
                "was imported"
            )
        if request.warmup and hasattr(self._interface, "warmup_trace"):
            self._is_only_warm = True
            self._interface.warmup_trace()

    def start(self) -> None:
        self._interface.start_trace()
        self._is_only_warm, self._recorded = False, True
        self._ranges.watch()

    def describe_step(self, label: str) -> None:
        self._open_step.enter_context(self._vendor.torch.autograd.profiler.record_function(label))

    @contextlib.contextmanager
    def step_range(self, step: int) -> Iterator[None]:
        npu, label = self._vendor.npu, f"ProfilerStep#{step}"
        with self._vendor.torch.autograd.profiler.record_function(label):
            marker = self._has_markers and npu.mstx.range_start(label, npu.current_stream())
            yield
            if marker:
                npu.mstx.range_end(marker)

    def stop(self) -> None:
        self._ranges.end_all()
        self._stop_with(self._interface.stop_trace)
        self._interface.finalize_trace()
        self._borrowed.give_back()

    def cleanups(self) -> Sequence[Callable[[], object]]:
        # After a failed device sync, torch_npu itself leaves the native profiler on.
        started = self._interface is not None and self._interface.prof_path
        return (
            self._ranges.end_all,
            self._start_if_only_warm,
            lambda: self.request.switch("with_flops") and private.uninstall_flops(),
            lambda: self._stop_with(private.stop_profiler) if started else None,
            lambda: started and private.finalize_profiler(),
            lambda: self._interface.stop_gc_detect(),
            private.disable_event_record,
            self._remove_unused_folder,
            self._borrowed.give_back,
        )

    def silence_in_child(self) -> None:
        self._ranges.unwatch()
        torch_private.enable_record_function(False)

    def write(self, steps: Sequence[int]) -> Output:
        path, request = self._interface.prof_path, self.request
        ascend_output.tighten_modes(path)
        return ascend_output.check_raw(path, request, on_npu=request.wants("NPU"), has_info=True)

    def _stop_with(self, stop: Callable[[], None]) -> None:
        was_on = torch_private.profiler_enabled()
        try:
            stop()
        except RuntimeError:
            if was_on and not torch_private.profiler_enabled():
                self._vendor.half_stopped = self._interface
            raise

    def _start_if_only_warm(self) -> None:
        # Only a start clears CANN's warm-up flag, and torch_npu ignores a stop that follows none.
        if self._is_only_warm:
            self._is_only_warm = False
            self._interface.start_trace()

    def _remove_unused_folder(self) -> None:
        if not self._recorded and self._interface.prof_path:
            remove_tree(self._interface.prof_path)

    def _check_markers(self, config: Any) -> None:
        """Without CANN's library for them, each marker fails, the job's own too."""
        switches = [name for name in ("mstx", "msprof_tx") if private.setting(config, name, False)]
        if not switches or not self.request.wants("NPU"):
            return
        try:
            ctypes.CDLL(_MARKER_LIBRARY)
        except OSError:
            for name in switches:
                private.turn_off(config, name)
            self.warnings.append(
                f"--msprof-tx is ignored: the job cannot load {_MARKER_LIBRARY}; install the "
                "complete CANN toolkit, and source its set_env.sh before the job starts"
            )
        else:
            self._has_markers = True

    def _experimental_config(self) -> Any:
        api, request, keywords = self._vendor.profiler, self.request, self._vendor.keywords
        enums = {
            "profiler_level": (api.ProfilerLevel, request.text("profiler_level")),
            "aic_metrics": (api.AiCMetrics, ascend.aic_metrics(request)),
        }
        asked: dict[str, Any] = {
            **{name: ascend.member(*source, name) for name, source in enums.items()},
            **ascend.plain_settings(request),
            "host_sys": [
                ascend.member(api.HostSystem, kind.upper(), "host_sys")
                for kind in request.items("host_sys")
                if "host_sys" in keywords
            ],
            "export_type": getattr(api.ExportType, request.text("export_type")),
            "gc_detect_threshold": request.number("gc_detect_threshold"),
        }
        asked = {name: value for name, value in asked.items() if name in keywords}
        config = private.experimental_config(**{keywords[name]: asked[name] for name in asked})

        effective = {name: private.setting(config, keywords[name], asked[name]) for name in asked}
        for values in (asked, effective):
            for name, (enumeration, _) in enums.items():
                names = [key for key, value in vars(enumeration).items() if value == values[name]]
                values[name] = names[0]
        self.warnings += ascend.reset_warnings(asked, effective)
        self.warnings += ascend.inert_warnings(request, _DEVICE_OPTIONS, request.wants("NPU"))
        if request.has("gc_detect_threshold") and not request.wants("CPU"):
            self.warnings.append("--gc-detect-threshold: no effect without the CPU activity")
        self._check_markers(config)
        return config


def parse(capture_dir: str) -> None:
    """Only in a process of its own: this forks, and changes multiprocessing's start method."""
    with contextlib.suppress(_native.Problem, AttributeError):
        _make_export_wait_for_its_watcher()
    importlib.import_module("torch_npu.profiler.profiler").analyse(
        capture_dir, max_process_number=1
    )


def _make_export_wait_for_its_watcher() -> None:
    """The parser gives up on the timeline if msprof ends before another task has seen its files."""
    import multiprocessing

    exporter, watcher = private.export_task.get(), private.timeline_task.get()
    export, watch = exporter.run, watcher.run
    seen = multiprocessing.get_context("fork").Event()

    def watch_and_tell(*arguments: Any) -> Any:
        result = watch(*arguments)
        seen.set()
        return result

    def export_and_wait(*arguments: Any) -> Any:
        result = export(*arguments)
        if result[0] == 0 and seen.wait(_WATCHER_PATIENCE_S):
            time.sleep(0.2)  # The watcher reports after it has returned.
        return result

    exporter.run, watcher.run = export_and_wait, watch_and_tell


def _rejects_odd_paths() -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            private.check_path.get()("/a=b")
        except RuntimeError:
            return True
    return False
