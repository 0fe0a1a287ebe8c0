"""Ends the job's record_function ranges before the profiler that recorded their start stops.

A range holds a pointer into that profiler's buffers. If it ends during a later capture, PyTorch
writes its end time through the pointer, into freed memory.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from typing import Any

from npushim import _compiler, _native
from npushim._private import torch as private


class OpenRanges:
    def __init__(self, torch: Any) -> None:
        self._class = torch.autograd.profiler.record_function
        self._enter = self._class.__enter__
        self._ranges: dict[int, weakref.ref[Any]] = {}
        self._order = itertools.count()
        self._thread = threading.get_ident()

    def watch(self) -> None:
        enter, note = self._enter, self._note

        @functools.wraps(enter)
        @_compiler.run_as_is
        def enter_and_note(scope: Any) -> Any:
            if not _compiler.tracing():
                _compiler.call_outside(note, scope)
            return enter(scope)

        self._class.__enter__ = enter_and_note

    def unwatch(self) -> None:
        self._class.__enter__ = self._enter

    def end_all(self) -> None:
        """Ending a range twice is harmless, so the job's own exit from it still works."""
        self.unwatch()
        for reference in reversed(self._ranges.copy().values()):
            scope: Any = reference()
            if getattr(scope, "record", None) is not None and scope.run_callbacks_on_exit:
                private.end_range(scope.record)
        self._ranges.clear()

    def _note(self, scope: Any) -> None:
        if threading.get_ident() == self._thread:
            texts = (getattr(scope, "name", None), getattr(scope, "args", None))
            _native.count_label(sum(len(text) for text in texts if type(text) is str))
            # A callback in Python would drop the exception of a signal handler that ran in it.
            key = next(self._order)
            self._ranges[key] = weakref.ref(scope, functools.partial(self._ranges.pop, key))
