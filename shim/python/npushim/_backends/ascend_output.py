"""Checks a capture's folder. The profilers hide their failures, and write their markers all the same."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import stat
from pathlib import Path
from typing import Any, Iterable

from npushim import _native
from npushim._backends.base import CaptureError, Output
from npushim._request import Request

RESULTS = "ASCEND_PROFILER_OUTPUT"
IDLE_WARNING = "the NPU was idle: the job gave it no task during the capture"

_LIKELY_CAUSE = (
    "another process is probably profiling this NPU; stop that process and try again. The job's "
    "CANN log has the cause"
)
# How the files of a device begin that hold samples or bookkeeping, and no tasks.
_WITHOUT_TASKS = (
    *("aicpu", "all_file", "ddr", "hbm", "hccs", "llc", "lpm", "netdev", "nic", "npu_m", "pcie"),
    *("qos", "roce", "stars_soc_profile", "ts_track", "ub."),
)


class DeviceData(enum.Enum):
    PRESENT = enum.auto()
    NOT_ASKED = enum.auto()
    IDLE = enum.auto()
    MISSING = enum.auto()


def check_raw(capture_dir: str, request: Request, *, on_npu: bool, has_info: bool) -> Output:
    """Raises if nothing of use is there."""
    folder = Path(capture_dir)
    if has_info and not _read_info(folder):
        raise CaptureError(f"the profiler did not finish: {folder} has no profiler_info file")
    if on_npu and not any(_has_data(path) for path in folder.glob("PROF_*")):
        raise CaptureError(f"CANN wrote no NPU data to {folder}; {_LIKELY_CAUSE}")
    found = device_data(folder)
    if request.wants("CPU") and not _has_data(folder / "FRAMEWORK"):
        if found is DeviceData.IDLE and not request.iterations and (folder / "FRAMEWORK").is_dir():
            return Output(capture_dir, warning="the job was idle: it ran no operator and no task")
        raise CaptureError(
            f"the profiler wrote no framework data to {folder}; perhaps the thread that it "
            "recorded was idle, or the model runs on another thread"
        )
    if found is not DeviceData.MISSING:
        warning = IDLE_WARNING if found is DeviceData.IDLE else None
        return Output(capture_dir, needs_parsing=request.switch("analyse"), warning=warning)
    if not request.wants("CPU"):
        raise CaptureError(f"CANN recorded none of the NPU's tasks in {folder}; {_LIKELY_CAUSE}")
    return Output(capture_dir, f"CANN recorded none of the NPU's tasks; {_LIKELY_CAUSE}")


def device_data(folder: Path) -> DeviceData:
    """CANN only logs that it cannot have a device's channel, and records the host's side still."""
    if not any(folder.glob("PROF_*")):
        return DeviceData.NOT_ASKED
    if recorded_setting(folder, "profiler_level") in ("Level_none", "LevelNone"):
        return DeviceData.NOT_ASKED
    device_files = _data_files(folder.glob("PROF_*/device_*/data/*"))
    if any(not name.startswith(_WITHOUT_TASKS) for name in device_files):
        return DeviceData.PRESENT
    # The device was idle only if the host's side saw calls, such as the last synchronisation, and
    # no task among them. "unaging" tasks are those of graphs that were loaded earlier.
    host_files = _data_files(folder.glob("PROF_*/host/data/*"))
    saw_calls = any(".api_event." in name for name in host_files)
    saw_tasks = any(name.startswith("aging.compact.task_track") for name in host_files)
    return DeviceData.IDLE if saw_calls and not saw_tasks else DeviceData.MISSING


def check_parsed(capture_dir: str) -> None:
    """analyse.done proves nothing: it is written after a failure too."""
    folder = Path(capture_dir)
    timeline = folder / RESULTS / "trace_view.json"
    hint = "" if is_on_path("msprof") else " (msprof is not on the job's PATH)"
    if timeline.exists():
        result, has_tasks = timeline, _check_timeline(timeline, hint)
    else:
        databases = (folder / RESULTS).glob("ascend_*_profiler*.db")
        database = next((path for path in databases if _has_rows(path, "sqlite_master")), None)
        if database is None:
            raise CaptureError(f"the parser wrote no timeline and no database{hint}")
        result, has_tasks = database, _has_rows(database, "TASK")
    raw = device_data(folder)
    if not has_tasks and raw is DeviceData.PRESENT:
        raise CaptureError(f"the NPU's tasks are in the raw data, but not in {result}{hint}")
    if not has_tasks and raw is DeviceData.MISSING:
        raise CaptureError(f"{result} has only host data: CANN recorded no task of the NPU")


def recorded_setting(folder: Path, name: str) -> Any:
    """What the profiler really used, from the info file of torch_npu or of MindSpore; else None."""
    info = _read_info(folder)
    of_torch_npu = info.get("config", {}).get("experimental_config") or {}
    return of_torch_npu.get("_" + name, info.get("profiler_parameters", {}).get(name))


def tighten_modes(capture_dir: str) -> None:
    """Takes away what a loose umask allowed beyond 0750 and 0640."""
    for folder, _, names in os.walk(capture_dir):
        for path in (folder, *(os.path.join(folder, name) for name in names)):
            mode = os.lstat(path).st_mode
            allowed = 0o2750 if stat.S_ISDIR(mode) else 0o640
            if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) & ~allowed:
                with contextlib.suppress(OSError):
                    os.chmod(path, mode & allowed)


def is_on_path(tool: str) -> bool:
    return any(os.access(os.path.join(folder, tool), os.X_OK) for folder in os.get_exec_path())


def _read_info(folder: Path) -> dict[str, Any]:
    for path in folder.glob("profiler_info*.json"):
        with contextlib.suppress(ValueError, TypeError):
            return dict(json.loads(path.read_bytes()))
    return {}


def _data_files(paths: Iterable[Path]) -> list[str]:
    return [path.name for path in paths if path.suffix != ".done" and _has_data(path)]


def _has_data(path: Path) -> bool:
    return _native.tree_bytes(str(path)) > 0


def _check_timeline(path: Path, hint: str) -> bool:
    """Returns whether it has the device's track. The track named CANN is the host's."""
    with path.open("rb") as file:
        damage_at, (events, device_tracks) = _native.check_json(
            file.fileno(), ['ph"', 'Ascend Hardware"']
        )
    if damage_at >= 0 or events == 0:
        raise CaptureError(f"{path} is empty or damaged{hint}")
    return device_tracks > 0


def _has_rows(path: Path, table: str) -> bool:
    import sqlite3  # Slow to load, and absent from some builds of Python.

    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT 1 FROM {table}").fetchone() is not None
    return False
