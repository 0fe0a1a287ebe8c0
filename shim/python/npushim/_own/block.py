"""npushim.profile."""

from __future__ import annotations

import os
import threading
from typing import Any

from npushim import _native
from npushim._hooks import patch
from npushim._own.windows import (
    Requester,
    Result,
    Windows,
    current_result,
    read_options,
    without_data,
)
from npushim._runtime import shim
from npushim._safety import Function, contained, say


class profile:
    """Profiles a `with` block, or each call of a function. It needs no daemon.

    The keywords are the flags of `npuctl run`, such as log_file, record_shapes, profiler_level,
    iterations and skip_first. Without `iterations` or `duration_ms`, the whole block is captured.
    A wrong option raises ValueError here; after that nothing is raised into the job. When the block
    ends, its data is on disk and checked, and `results` says where.
    """

    def __init__(self, **options: Any) -> None:
        self._request = read_options(options)
        self._counts_from_entry = options.get("start_step") in (None, -1)
        self._entries: list[tuple[int, _Entry | None]] = []  # Of open `with` blocks, by thread.
        self.results: list[Result] = []

    @property
    def result(self) -> Result | None:
        """The newest result."""
        return self.results[-1] if self.results else None

    def __call__(self, function: Function) -> Function:
        return patch.between(function, lambda: _enter(self), self._leave)

    def __enter__(self) -> profile:
        self._entries.append((threading.get_ident(), _enter(self)))
        return self

    def __exit__(self, *_: object) -> None:
        # A generator may be resumed on another thread than the one that entered.
        own = [each for each in self._entries if each[0] == threading.get_ident()]
        for each in (own or self._entries)[-1:]:
            self._entries.remove(each)
            self._leave(each[1])

    def _leave(self, entry: _Entry | None) -> None:
        if entry is not None:
            self.results += entry.leave() or []
        if failure := shim.captures.guard.failure:
            self.results.append(without_data("none", _native.FAILED, failure))


class _Entry:
    def __init__(self, request: _native.OwnRequest, origin: int) -> None:
        self.guard = shim.captures.guard
        self._pid = os.getpid()
        self._waits_for_parser = "async_mode" not in request.options
        self._results: dict[str, Result] = {}
        self._changed = threading.Condition()
        self._windows = Windows(Requester(shim.captures, request, self._on_result), origin)
        self._windows.on_boundary()

    def _on_result(self, result: Result) -> None:
        with self._changed:
            self._results[result.id] = result
            self._changed.notify_all()

    def _has_settled(self, result: Result) -> bool:
        is_forgotten = current_result(result.id) is None
        return result.is_over or is_forgotten or (result.parsing and not self._waits_for_parser)

    def _await_results(self) -> None:
        while not shim.captures.is_off:
            shim.captures.tell_listeners()  # Of captures that the native thread has ended.
            with self._changed:
                if all(map(self._has_settled, self._results.values())):
                    return
                if _native.wait(self._changed.wait, 1) is None:
                    return

    @contained
    def leave(self) -> list[Result]:
        if os.getpid() != self._pid:
            return []  # A forked child has none of its parent's captures.
        windows = self._windows
        windows.close()
        are_off = [shim.captures.end_own(id_, "the block ended") for id_ in windows.ids]
        if all(are_off):
            self._await_results()
        results = [self._results[id_] for id_ in windows.ids if id_ in self._results]
        if missed := windows.missed_window(
            "the block", "call npushim.step() if it has no optimizer"
        ):
            results.append(missed)
        for result in results:
            if result.state != _native.DONE and not result.parsing:
                say(str(result))
        return results


def _enter(owner: profile) -> _Entry | None:
    if not shim.start_explicitly():
        return None
    origin = _native.current_step() if owner._counts_from_entry else 0
    entries: list[_Entry] = []
    try:
        shim.captures.guard.run(lambda: entries.append(_Entry(owner._request, origin)))
    except BaseException:
        # A signal handler has raised, so the block will not run.
        for entry in entries:
            entry.leave()
        raise
    return entries[0] if entries else None
