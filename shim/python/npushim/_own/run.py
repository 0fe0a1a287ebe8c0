"""The job's side of `npuctl run`.

NPUD_RUN is JSON: an "id", the "mode", any "function", the "options" as text, and a "results" folder.
There, each process keeps <pid>.json up to date with what it is and with its captures.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import sys
import threading
from typing import Any

from _npushim_boot import when_imported
from npushim import _launch, _native
from npushim._captures import Captures
from npushim._hooks import named_function, patch
from npushim._own import windows
from npushim._safety import callback, contained
from npushim._steps import Steps


def install(steps: Steps, captures: Captures, setting: str) -> None:
    if setting:
        run = _Run(steps, captures, json.loads(setting))
        os.register_at_fork(after_in_child=callback(run.reset))


class _Run:
    def __init__(self, steps: Steps, captures: Captures, plan: dict[str, Any]) -> None:
        self._steps, self._captures, self._connection = steps, captures, captures.connection
        self.guard = captures.guard
        self._folder = plan["results"]
        self._mode = plan["mode"]
        request = windows.read_options(plan["options"])
        self._options = request.options
        awaits_parser = "async_mode" not in self._options
        self._requester = windows.Requester(
            captures, request, self._on_result, plan.get("id"), awaits_parser
        )
        self._calls = 0
        self._has_passed_over_calls = False
        self.reset()
        self._captures.before_exit.append(self._before_exit)
        self._connection.on_publish.append(self._on_publish)
        if self._mode == "function":
            # Calls stand for steps, so these two are not the capture's.
            self._length, self._warmup = (
                int(self._options.pop(name, ["0"])[0]) for name in ("iterations", "warmup")
            )
            named_function.install("--function ", plan["function"], self._wrap_function, self.guard)
        elif self._mode == "whole" and not _is_helper_process():
            when_imported("torch", self._on_torch)
            when_imported("mindspore", self._on_mindspore)
        self._save()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._results: dict[str, windows.Result] = {}
        self._windows: windows.Windows | None = None
        self._has_begun = False
        self._awaits_device = False
        self._depth = 0
        self._open_id = ""

    @contained
    def _on_publish(self) -> None:
        if self._mode == "loop" and self._connection.is_target:
            if self._windows is None:
                self._windows = windows.Windows(self._requester, 0)
                self._save()
            # Step 0 has no boundary before it, so it begins once there is something to count.
            is_at_start = _native.current_step() == 0 and not self._connection.is_stepping
            if self._steps.source_name and is_at_start:
                self._windows.on_boundary()
        elif self._mode == "whole" and self._awaits_device:
            # Not from inside the device's initialisation, so at the next safe point.
            if self._connection.backend.facts().get("accelerator"):
                self._begin_whole(here=False)
        elif self._mode == "whole" and self._connection.is_target:
            self._begin_whole(here=not _expects_device())

    @contained
    def _on_torch(self, _torch: Any) -> None:
        wants_device = self._options.get("activities") != ["CPU"]
        self._awaits_device = wants_device and _expects_device()
        if not self._awaits_device:
            self._begin_whole(here=True)

    @contained
    def _on_mindspore(self, mindspore: Any) -> None:
        # By its first cell, the job has chosen its device.
        patch.around(mindspore.nn.Cell, "__init__", after=lambda: self._begin_whole(True))

    @contained
    def _begin_whole(self, here: bool) -> None:
        if not self._has_begun and self._requester.is_for_this_rank():
            self._has_begun = True
            here &= "profile_start_time" not in self._options
            self._requester.start(here)

    def _wrap_function(self, owner: Any, name: str) -> None:
        patch.replace(
            owner, name, lambda function: patch.between(function, self._enter, self._leave)
        )

    def _enter(self) -> bool:
        """A capture spans its window's calls."""
        is_last = self._depth == 0 and bool(self._before_call())
        self._depth += 1
        return is_last

    def _leave(self, is_last: bool) -> None:
        self._depth -= 1
        if is_last:
            self._captures.end_own(self._open_id, "")

    @contained
    def _before_call(self) -> bool:
        """Returns whether this call is the last of a window."""
        request, length = self._requester.request, self._length
        backend = self._connection.backend
        if backend.is_capturing_graph() or (length > 1 and backend.is_in_backward()):
            self._has_passed_over_calls = True
            return False
        window, position = divmod(self._calls - request.first - self._warmup, request.period)
        self._calls += 1
        if window < 0 or 0 < request.count <= window or not self._requester.is_for_this_rank():
            return False
        if position == 0:
            self._open_id = self._requester.start(True, window)
        return position == length - 1

    def _before_exit(self) -> None:
        schedule = self._windows
        if schedule is not None:
            schedule.close()
            self._results = {k: v for k, v in self._results.items() if k in schedule.ids}
            remedy = "run the job for longer, or lower --skip-first or --repeat"
            missed = schedule.missed_window("the job", remedy)
            may_train = _native.current_step() > 0 or not self._steps.guard.is_on
            if missed and may_train and self._requester.is_for_this_rank():
                self._on_result(missed)
        if self._has_passed_over_calls and not self._calls:
            reason = (
                "the function was called only while a graph was captured, or inside backward, "
                "where a capture cannot span calls; specify another function, or use "
                "--iterations 1"
            )
            self._on_result(windows.without_data("none", _native.FAILED, reason))
        if schedule is not None or self._calls:
            self._save()

    def _on_result(self, result: windows.Result) -> None:
        with self._lock:
            self._results[result.id] = result
            self._save()

    def _save(self) -> None:
        rank, world_size = self._connection.placement()
        path = os.path.join(self._folder, f"{os.getpid()}.json")
        with self._lock, contextlib.suppress(OSError):
            state = {
                "pid": os.getpid(),
                "rank": rank or 0,
                "world_size": world_size,
                "backend": self._connection.backend.name,
                "steps": self._calls or _native.current_step(),
                "captures": [result._asdict() for result in self._results.values()],
            }
            with open(path + ".draft", "w", encoding="utf-8", errors="replace") as file:
                json.dump(state, file, ensure_ascii=False)
            os.replace(path + ".draft", path)


def _expects_device() -> bool:
    torch: Any = sys.modules.get("torch")
    if torch is None:
        return False
    has_cuda = torch.version.cuda is not None and os.path.exists("/dev/nvidiactl")
    return has_cuda or "torch_npu" in sys.modules or bool(importlib.util.find_spec("torch_npu"))


def _is_helper_process() -> bool:
    """A launcher, or a child of multiprocessing: it is captured only if it comes to qualify."""
    return "--multiprocessing-fork" in _launch.command() or _launch.read().is_launcher
