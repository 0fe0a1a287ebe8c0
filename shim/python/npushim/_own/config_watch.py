"""Watches profiler_config.json in NPUD_CONFIG_DIR.

It polls, because a network file system announces no other host's edits; and it opens the file each
time, because that is what makes such a file system look again.
"""

from __future__ import annotations

import json
import os
import re
import time
from typing import Any, Iterator

from npushim import _native
from npushim._captures import Captures
from npushim._own import windows
from npushim._safety import contained, say
from npushim._task import Task

_PERIOD_S = 0.5
_MAX_BYTES = 1 << 20
_SWITCHES = dict.fromkeys(["analyse", "record_shapes", "profile_memory", "with_stack"], False)
_DEVICE = {
    "profiler_level": _native.default_of("profiler_level"),
    "aic_metrics": "AiCoreNone",
    "export_type": [_native.default_of("export_type").lower()],
    "data_simplification": _native.default_of("data_simplification") == "true",
    "mstx": False,
}
_COMMON = {"activities": _native.default_of("activities").split(","), **_SWITCHES}
_MINDSPORE_DEFAULTS = {
    "start_step": -1,
    "stop_step": -1,
    "prof_path": _native.default_of("log_file"),
    **_COMMON,
    **_DEVICE,
}
_TORCH_DEFAULTS = {
    "start_step": 0,
    "active": 1,
    "warmup": 0,
    "prof_dir": _native.default_of("log_file"),
    "is_rank": False,
    "rank_list": [],
    **_COMMON,
    "experimental_config": _DEVICE,
}


def install(captures: Captures, folder: str) -> None:
    if folder.strip():
        captures.connection.on_publish.append(_Watch(captures, folder).start_once_qualified)


class _Watch:
    def __init__(self, captures: Captures, folder: str) -> None:
        self._captures, self._connection, self.guard = captures, captures.connection, captures.guard
        folder = os.path.abspath(os.path.expanduser(folder.strip()))
        is_file = os.path.basename(folder) == "profiler_config.json"
        self._path = folder if is_file else os.path.join(folder, "profiler_config.json")
        self._watching_pid = 0
        self._seen: object = None
        self._unsaid_problem: str | None = None

    @contained
    def start_once_qualified(self) -> None:
        if not self._connection.is_target or self._watching_pid == os.getpid():
            return
        self._watching_pid = os.getpid()
        launch = Task(self._at_launch)
        launch.wait()  # The file may ask for the first step.
        Task(lambda: self._watch(launch))

    @contained
    def _at_launch(self) -> None:
        self._write_defaults()
        self._look(at_launch=True)

    @contained
    def _watch(self, launch: Task) -> None:
        launch.join()
        while not self._captures.is_off:
            time.sleep(_PERIOD_S)
            self._captures.tell_listeners()  # Of captures that the native thread has ended.
            self._look(at_launch=False)

    def _write_defaults(self) -> None:
        defaults = (
            _MINDSPORE_DEFAULTS if self._connection.backend.name == "mindspore" else _TORCH_DEFAULTS
        )
        try:
            os.makedirs(os.path.dirname(self._path), 0o750, exist_ok=True)
            with open(
                os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640), "w"
            ) as file:
                file.write(json.dumps(defaults, indent=2) + "\n")
        except OSError as error:
            if not os.path.exists(self._path):
                self._complain(
                    f"cannot write the file ({error.strerror}); npushim will read it if it is "
                    "created later"
                )

    def _look(self, at_launch: bool) -> None:
        saved: bytes | None
        try:
            with open(self._path, "rb", opener=_open_without_waiting) as file:
                saved = file.read(_MAX_BYTES + 1) or b""
                version: object = (os.fstat(file.fileno()).st_mtime_ns, saved)
        except FileNotFoundError:
            return
        except OSError as error:
            saved, version = None, error.strerror
        if version == self._seen:
            # It has stayed as it is, so it is not just being written.
            problem, self._unsaid_problem = self._unsaid_problem, None
            if problem:
                self._complain(f"{problem}; training continues")
            return
        self._seen = version
        self._unsaid_problem = f"cannot read the file ({version})" if saved is None else None
        try:
            if saved is not None:
                self._apply(saved, at_launch)
        except _native.Problem as error:
            self._unsaid_problem = str(error)

    def _apply(self, saved: bytes, at_launch: bool) -> None:
        request = _native.read_config(_entries(saved), self._connection.backend.name == "mindspore")
        requester = windows.Requester(self._captures, request, self._announce, awaits_data=False)
        applies = not request.is_off and (request.at_launch or not at_launch)
        if applies and requester.is_for_this_rank():
            requester.start(begin_here=False)

    def _announce(self, result: windows.Result) -> None:
        prefix = f"rank {self._connection.rank}: "
        if result.is_over:
            for warning in result.warnings:
                say(f"{prefix}warning: {warning}")
        if result.is_over or result.state == _native.ARMED:
            say(prefix + str(result))

    def _complain(self, text: str) -> None:
        if os.environ.get("LOCAL_RANK", "0") == "0":
            say(f"{self._path}: {text}")


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _entries(saved: bytes) -> dict[str, list[str]]:
    """Raises Problem, with what is wrong with the file."""
    if len(saved) > _MAX_BYTES:
        raise _native.Problem("it is over the limit of 1024 KB")
    try:
        text = _native.tidy_config(saved.decode(json.detect_encoding(saved)))
        content = json.loads(text)
        if isinstance(content, dict):
            return {key: [value] for key, value in _flattened(content, "")}
    except UnicodeDecodeError:
        reason = "it is neither UTF-8 nor UTF-16, or is truncated; save it as UTF-8"
        raise _native.Problem(reason) from None
    except json.JSONDecodeError as error:
        key = re.findall(r'"([^"\n]*)"\s*:', text[: error.pos + 1])[-1:]
        near = f', at or after "{key[0]}"' if key else ""
        reason = f"line {error.lineno}{near}: it is not valid JSON, or is truncated"
        raise _native.Problem(reason) from None
    except (ValueError, RecursionError):
        pass
    raise _native.Problem("it is not a JSON object of options")


def _flattened(content: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, windows.as_text(value)
