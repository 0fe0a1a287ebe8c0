"""npushim.profile."""

from __future__ import annotations

import threading
from typing import Any

from npushim import _control, _native, _runtime
from npushim._hooks import patch
from npushim._own.windows import Result, Windows, read_options, result_of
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
        self._entries = threading.local()
        self.results: list[Result] = []

    @property
    def result(self) -> Result | None:
        """The newest result."""
        return self.results[-1] if self.results else None

    def __call__(self, function: Function) -> Function:
        return patch.inside(function, lambda: self)

    def __enter__(self) -> profile:
        vars(self._entries).setdefault("stack", []).append(_enter(self))
        return self

    def __exit__(self, *_: object) -> None:
        entry = self._entries.stack.pop()
        if entry is not None:
            self.results += entry.leave() or []


class _Entry:
    def __init__(self, request: dict[str, list[str]], origin: int) -> None:
        self._waits_for_parser = "option.async_mode" not in request
        self._results: dict[str, Result] = {}
        self._changed = threading.Condition()
        self._windows = Windows(request, self._on_result, origin)
        self._windows.on_boundary()

    def _on_result(self, result: Result) -> None:
        with self._changed:
            self._results[result.id] = result
            self._changed.notify_all()

    def _has_settled(self, result: Result) -> bool:
        return result.is_over or (result.parsing and not self._waits_for_parser)

    @contained
    def leave(self) -> list[Result]:
        windows = self._windows
        windows.close()
        if not windows.ids or _control.end_own(windows.ids[-1], "the block ended"):
            with self._changed:
                while not _control.is_off() and not self._changed.wait_for(
                    lambda: all(map(self._has_settled, self._results.values())), 1
                ):
                    pass
        results = [self._results[id_] for id_ in windows.ids if id_ in self._results]
        if windows.next_step is not None and (windows.count > 0 or not results):
            reason = (
                f"the block ended at step {_native.current_step()}, before the window at step "
                f"{windows.next_step}; call npushim.step() if it has no optimizer"
            )
            results.append(result_of("none", {"state": ["failed"], "error": [reason]}))
        for result in results:
            if result.state != "done" and not result.parsing:
                say(str(result))
        return results


@contained
def _enter(owner: profile) -> _Entry | None:
    if not _runtime.start_explicitly():
        return None
    return _Entry(owner._request, _native.current_step() if owner._counts_from_entry else 0)
