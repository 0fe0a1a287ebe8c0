"""The recorder feature. Its work is native; this starts it, and tells it how the job ends."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

from _npushim_boot import switch
from npushim import _native
from npushim._connection import Connection, Feature
from npushim._private import Name

_ERROR_CHARACTERS = 300
_ERROR_FRAMES = 12


class Recorder(Feature):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, "record", "the recorder")
        self._started_in = 0  # A pid.
        connection.on_publish.append(self.guard(self._start))

    def _start(self) -> None:
        """Only in a process that trains: launchers and loader workers have nothing to record."""
        if self._started_in == os.getpid() or not self.connection.is_target:
            return
        self._started_in = os.getpid()
        if switch("NPUD_RECORD") is False:
            return
        _find_layout()
        _native.start_recorder()
        if _native.time_collection not in gc.callbacks:
            gc.callbacks.append(_native.time_collection)

    def at_exit(self) -> None:
        if error := _uncaught_exception():
            _native.note_error(error)
        _native.note_exit()


def add_flight_recorder(name: Name) -> None:
    dump = name.find()
    if dump is not None:
        _native.flight_recorders.append(dump)


def _find_layout() -> None:
    """Makes three calls, each from another offset in its bytecode, for the native code to find."""
    _middle_call(None)


def _middle_call(_padding: None) -> None:
    _describe_calls()


def _describe_calls() -> None:
    _native.find_layout(sys._getframe(), sys.getswitchinterval(), None)


def _uncaught_exception() -> str:
    """Empty if there was none."""
    error = getattr(sys, "last_value", None)
    is_uncaught = isinstance(error, BaseException) and not hasattr(sys, "ps1")
    return describe_error(error) if is_uncaught else ""


def describe_error(error: Any) -> str:
    """As ipc/record.h has it."""
    frames = []
    entry: Any = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        frames.append(f"{code.co_name} ({code.co_filename}:{entry.tb_lineno})")
        entry = entry.tb_next
    # Not str(error), which may run the job's code.
    text = next((each for each in error.args if isinstance(each, str)), "")
    title = " ".join(f"{type(error).__name__}: {text[:_ERROR_CHARACTERS]}".split()).rstrip(":")
    return "\n".join([title, *frames[::-1][:_ERROR_FRAMES]]).encode(errors="replace").decode()
