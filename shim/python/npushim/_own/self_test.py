"""The job's side of `npuctl doctor --self-test`: captures of a tiny job, in every way that matters.

Usage: python -m npushim._own.self_test [FOLDER]. The captures go into FOLDER. Its file "journal"
gets a JSON line before and after each, so that a crash shows where it happened.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import importlib.util
import json
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable, NamedTuple

import npushim
from npushim import _native
from npushim._backends.ascend_output import IDLE_WARNING
from npushim._parser_process import log_path
from npushim._runtime import shim

_STEPS = 2
_MOST_FILES = 40
_MOST_LOG_BYTES = 2000


class _Job(NamedTuple):
    device: str
    model: str | None  # Of the device.
    work: Callable[[], object]
    is_pytorch: bool

    @property
    def is_on_ascend(self) -> bool:
        return self.device in ("npu", "ascend")


class _Trial(NamedTuple):
    name: str
    options: dict[str, Any]
    cancel_after: int | None = None  # Steps, warm-up included.


def _torch_job() -> _Job:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")
        device = "npu" if torch.npu.is_available() else device
    matrix = torch.ones(64, 64, device=device)
    model = None if device == "cpu" else getattr(torch, device).get_device_name()
    return _Job(device, model, lambda: (matrix @ matrix).sum().item(), is_pytorch=True)


def _mindspore_job() -> _Job:
    import mindspore

    matrix = mindspore.ops.ones((64, 64))
    device = mindspore.get_context("device_target").lower()
    return _Job(device, None, lambda: (matrix @ matrix).asnumpy(), is_pytorch=False)


def _trials(job: _Job) -> list[_Trial]:
    """Each cancel is followed by a capture, which shows that it left the profiler ready."""
    levels = [
        _Trial("Level_none", {"profiler_level": "Level_none", "msprof_tx": True}),
        *(_Trial(level, {"profiler_level": level}) for level in ("Level0", "Level1", "Level2")),
    ]
    parsing = [
        _Trial(
            f"parsing to {kind}", {"profiler_level": "Level1", "analyse": True, "export_type": kind}
        )
        for kind in ("Text", "Db")
    ]
    return [
        *(levels if job.is_on_ascend else [_Trial("capture", {})]),
        _Trial("cancel", {}, cancel_after=1),
        _Trial("warm-up", {"warmup": 1}),
        _Trial("cancel in a warm-up", {"warmup": 2}, cancel_after=1),
        *(parsing if job.is_on_ascend else [_Trial("capture after a cancel", {})]),
    ]


def _try(job: _Job, trial: _Trial, folder: Path) -> dict[str, Any]:
    with npushim.profile(iterations=_STEPS, log_file=folder, **trial.options) as block:
        for step in range(trial.options.get("warmup", 0) + _STEPS):
            job.work()
            capture = shim.captures.active
            if step + 1 == trial.cancel_after and capture is not None:
                _native.request_stop(capture.id, _native.CANCELLED, "cancelled")
            npushim.step()
    result = block.result
    if result is None:
        return {"passed": False, "detail": "the shim is off"}
    if trial.cancel_after is not None:
        passed = result.state == _native.CANCELLED
    else:
        is_whole = (result.state, result.steps_captured) == (_native.DONE, _STEPS)
        passed = is_whole and IDLE_WARNING not in result.warnings
    said = [result.state, result.error, IDLE_WARNING * (IDLE_WARNING in result.warnings)]
    is_parsed = trial.options.get("analyse") or (job.is_pytorch and trial.name == "capture")
    return {
        "passed": passed,
        "detail": f"{result.state}, with {result.steps_captured} of {_STEPS} steps"
        if passed
        else ": ".join(filter(None, said)),
        **{key: getattr(result, key) for key in ("state", "pause_ms", "warnings", "path")},
        "is_readable": bool(is_parsed),
        "has_labels": job.is_pytorch,
        **_evidence(folder, passed),
    }


def _evidence(folder: Path, passed: bool) -> dict[str, Any]:
    """The files' names and sizes show what this CANN writes. Their content is left out."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".done")
    shown = [path for path in files if "logs" not in path.relative_to(folder).parts]
    evidence: dict[str, Any] = {
        "files": {
            "/".join(_short(path, folder)): path.stat().st_size for path in shown[:_MOST_FILES]
        }
    }
    for capture in () if passed else folder.glob("*"):
        with contextlib.suppress(OSError):
            log = Path(log_path(str(capture))).read_bytes()
            evidence["end_of_parser_log"] = log[-_MOST_LOG_BYTES:].decode(errors="replace")
    return evidence


def _short(path: Path, folder: Path) -> list[str]:
    """Without the parts of the name that hold the host, the pid and the time."""
    parts = path.relative_to(folder).parts[1:] or ("trace",)
    return ["PROF" if part.startswith("PROF_") else part for part in parts]


def _versions(job: _Job) -> dict[str, str | None]:
    found = {
        "python": platform.python_version(),
        "npushim": npushim.__version__,
        "model": job.model,
    }
    for package in ("torch", "torch_npu", "mindspore"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def _choose_job() -> _Job:
    has_mindspore = importlib.util.find_spec("mindspore") is not None
    has_torch_npu = importlib.util.find_spec("torch_npu") is not None
    if has_mindspore and not has_torch_npu:
        job = _mindspore_job()
        if job.is_on_ascend or not importlib.util.find_spec("torch"):
            return job
    return _torch_job()


def _run(folder: Path) -> dict[str, Any]:
    def note(entry: dict[str, Any]) -> None:
        with open(folder / "journal", "a", encoding="ascii") as journal:
            print(json.dumps(entry), file=journal)

    job = _choose_job()
    note({"device": job.device, "versions": _versions(job)})
    job.work()
    failures = []
    for number, trial in enumerate(_trials(job)):
        note({"trial": trial.name})
        outcome = _try(job, trial, folder / str(number))
        note({"trial": trial.name, **outcome})
        if not outcome["passed"]:
            failures.append(f"on the {job.device}: {trial.name}: {outcome['detail']}")
    detail = f"captured and checked {_STEPS} steps on the {job.device}"
    return {"passed": not failures, "detail": next(iter(failures), detail)}


def main() -> None:
    # An older npuctl names no folder, and reads only the line that is printed.
    with tempfile.TemporaryDirectory(prefix="npushim-self-test-") as own:
        print(json.dumps(_run(Path(sys.argv[1] if sys.argv[1:] else own))))


if __name__ == "__main__":
    main()
