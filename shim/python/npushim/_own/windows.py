"""One or more captures on a schedule of steps."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any, Callable, Mapping, NamedTuple, Sequence

from npushim import _native
from npushim._captures import Captures


class Result(NamedTuple):
    """One capture of this process, as `npuctl wait --json` would describe it."""

    id: str
    state: str
    start_step: int | None
    steps_captured: int
    path: str | None
    size_bytes: int | None
    pause_ms: float
    parsing: bool
    warnings: list[str]
    error: str | None

    @property
    def is_over(self) -> bool:
        return _native.is_final(self.state)

    def __str__(self) -> str:
        head = "no capture" if self.id == "none" else f"capture {self.id} is {self.state}"
        return ": ".join(filter(None, [head, self.error, self.path]))


def without_data(capture_id: str, state: _native.State, error: str) -> Result:
    return Result(capture_id, state, None, 0, None, None, 0.0, False, [], error)


def current_result(capture_id: str) -> Result | None:
    report = _native.report(capture_id)
    if report is None:
        return None
    return Result(
        capture_id,
        report.state,
        report.start_step,
        report.steps_captured or 0,
        report.path or None,
        report.size_bytes,
        (report.pause_us or 0) / 1000,
        report.parsing,
        report.warnings,
        report.error or None,
    )


def as_text(value: Any) -> str:
    if isinstance(value, (list, tuple, set, frozenset, range)):
        return ",".join(map(as_text, value))
    return str(getattr(value, "name", value) if not isinstance(value, os.PathLike) else value)


def read_options(options: Mapping[str, Any]) -> _native.OwnRequest:
    """Raises ValueError, with the cause and the right values."""
    typed = {name: [as_text(value)] for name, value in options.items() if value is not None}
    try:
        return _native.read_options(typed)
    except _native.Problem as problem:
        raise ValueError(str(problem)) from None


class Requester(NamedTuple):
    """Starts captures from one request. `on_result` hears of each change of state, on any thread."""

    captures: Captures
    request: _native.OwnRequest
    on_result: Callable[[Result], None]
    id: str | None = None  # Of the first window. Without it, each gets a random one.
    awaits_parser: bool = False
    awaits_data: bool = True  # Whether the job's exit waits for it without a limit.

    def is_for_this_rank(self) -> bool:
        return not self.request.ranks or str(self.captures.connection.rank) in self.request.ranks

    def start(self, begin_here: bool, window: int = 0, warnings: Sequence[str] = ()) -> str:
        """Returns the id."""
        capture_id = self.id or os.urandom(5).hex()
        if window and self.id:
            capture_id += f"-{window + 1}"
        arm = functools.partial(
            _native.arm,
            begin_here,
            capture=capture_id,
            options=self.request.options,
            warnings=[*self.request.warnings, *warnings],
            await_data=self.awaits_data,
            await_parser=self.awaits_parser,
        )
        listener = self.captures.listeners[capture_id] = self._listener(capture_id)
        try:
            self.captures.begin_own(arm) if begin_here else arm()
        except _native.Problem as refusal:
            del self.captures.listeners[capture_id]
            self.on_result(without_data(capture_id, _native.REFUSED, str(refusal)))
        else:
            listener()
        return capture_id

    def _listener(self, capture_id: str) -> Callable[[], None]:
        last_heard: Result | None = None
        lock = threading.RLock()

        def on_change() -> None:
            nonlocal last_heard
            with lock:
                result = current_result(capture_id)
                if result is None or result.state == _native.REFUSED or result == last_heard:
                    return
                last_heard = result
                self.on_result(result)
                if result.is_over:
                    self.captures.listeners.pop(capture_id, None)

        return on_change


class Windows:
    """Begins each window at its step boundary, on the thread that steps."""

    def __init__(self, requester: Requester, origin: int) -> None:
        self._requester = requester
        self._captures = requester.captures
        self._count = requester.request.count
        self.next_step: int | None = origin + requester.request.first
        self.ids: list[str] = []
        self._lock = threading.Lock()
        self._captures.schedules.append(self)
        self._captures.set_alarm()

    def on_boundary(self) -> None:
        step = _native.current_step()
        if self.next_step is None or step < self.next_step or not self._lock.acquire(False):
            return
        try:
            self._begin(step)
        finally:
            self._lock.release()

    def close(self) -> None:
        """A schedule without end has no use for the window that it had only just opened."""
        if self in self._captures.schedules:
            self._captures.schedules.remove(self)
            self._captures.set_alarm()
        if self._count == 0 and len(self.ids) > 1 and self._captures.drop_if_empty(self.ids[-1]):
            self.ids.pop()

    def missed_window(self, ended: str, remedy: str) -> Result | None:
        """Once closed: the failure of a window that was promised, and never began."""
        if self.next_step is None or (self._count == 0 and self.ids):
            return None
        reason = (
            f"{ended} ended at step {_native.current_step()}, before the window at step "
            f"{self.next_step}; {'; '.join(self._captures.connection.failures()) or remedy}"
        )
        return without_data("none", _native.FAILED, reason)

    def _begin(self, step: int) -> None:
        request, is_wanted = self._requester.request, self._requester.is_for_this_rank()
        late = (
            f"the capture began at step {step}, the first step that npushim saw, instead of step "
            f"{self.next_step}"
        )
        warnings = [late] * (step != self.next_step)
        is_last = len(self.ids) + 1 == self._count
        self.next_step = None if is_last or not is_wanted else step + request.period
        self._captures.set_alarm()
        if is_wanted:
            by_clock = "profile_start_time" in request.options
            self.ids.append(self._requester.start(not by_clock, len(self.ids), warnings))
