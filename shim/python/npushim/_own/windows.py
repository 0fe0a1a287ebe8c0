"""One or more captures on a schedule of steps."""

from __future__ import annotations

import os
import threading
from typing import Any, Callable, Mapping, NamedTuple

from npushim import _capture, _control, _native, _process
from npushim._fields import flatten, unflatten

Fields = Mapping[str, "list[str]"]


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
        return self.state not in ("armed", "running", "finishing")

    def __str__(self) -> str:
        head = "no capture" if self.id == "none" else f"capture {self.id} is {self.state}"
        return ": ".join(filter(None, [head, self.error, self.path]))


def result_of(capture_id: str, report: Fields) -> Result:
    def text(key: str) -> str | None:
        return report[key][0] if key in report else None

    def number(key: str) -> int | None:
        return int(report[key][0]) if key in report else None

    return Result(
        capture_id,
        text("state") or "refused",
        number("start_step"),
        number("steps_captured") or 0,
        text("path"),
        number("size_bytes"),
        (number("pause_us") or 0) / 1000,
        "parsing" in report,
        report.get("warning", []),
        text("error"),
    )


def current_result(capture_id: str) -> Result | None:
    report = unflatten(_native.report(capture_id))
    return result_of(capture_id, report) if report else None


def as_text(value: Any) -> str:
    if isinstance(value, (list, tuple, set, frozenset, range)):
        return ",".join(map(as_text, value))
    return str(getattr(value, "name", value) if not isinstance(value, os.PathLike) else value)


def read_options(options: Mapping[str, Any]) -> dict[str, list[str]]:
    """Raises ValueError, with the cause and the right values."""
    typed = {name: as_text(value) for name, value in options.items() if value is not None}
    request = unflatten(_native.read_options(flatten(typed)))
    if "error" in request:
        raise ValueError(request["error"][0])
    return request


def is_for_this_rank(request: Fields) -> bool:
    return "rank" not in request or str(_process.placement()[0] or 0) in request["rank"]


def start(
    request: Fields, on_result: Callable[[Result], None], begin_here: bool, window: int = 0
) -> str:
    """Returns the id. `on_result` hears of each change of state, on any thread."""
    capture_id = request["capture"][0] if "capture" in request else os.urandom(5).hex()
    if window and "capture" in request:
        capture_id += f"-{window + 1}"

    last_heard: Result | None = None
    lock = threading.RLock()

    def on_change() -> None:
        nonlocal last_heard
        with lock:
            result = current_result(capture_id)
            if result is None or result.state == "refused" or result == last_heard:
                return
            last_heard = result
            on_result(result)
            if result.is_over:
                _capture.listeners.pop(capture_id, None)

    _capture.listeners[capture_id] = on_change
    fields = flatten({**{k: v for k, v in request.items() if k != "rank"}, "capture": capture_id})
    refusal = _control.arm_own(fields, begin_here)
    if refusal:
        del _capture.listeners[capture_id]
        on_result(result_of(capture_id, {"error": [refusal]}))
    elif not begin_here:
        on_change()
    return capture_id


class Windows:
    """Begins each window at its step boundary, on the thread that steps."""

    def __init__(self, request: Fields, on_result: Callable[[Result], None], origin: int) -> None:
        self._request = request
        self._on_result = on_result
        self._period = int(request["period"][0])
        self._count = int(request["count"][0])
        self.next_step: int | None = origin + int(request["first"][0])
        self.ids: list[str] = []
        self._lock = threading.Lock()
        _control.schedules.append(self)
        _control.set_alarm()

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
        if self in _control.schedules:
            _control.schedules.remove(self)
            _control.set_alarm()
        if self._count == 0 and len(self.ids) > 1 and _control.drop_if_empty(self.ids[-1]):
            self.ids.pop()

    def missed_window(self, ended: str, remedy: str) -> Result | None:
        """Once closed: the failure of a window that was promised, and never began."""
        if self.next_step is None or (self._count == 0 and self.ids):
            return None
        reason = (
            f"{ended} ended at step {_native.current_step()}, before the window at step "
            f"{self.next_step}; {remedy}"
        )
        return result_of("none", {"state": ["failed"], "error": [reason]})

    def _begin(self, step: int) -> None:
        request = dict(self._request)
        if step != self.next_step:
            late = f"it began at step {step}, the first that was seen, and not {self.next_step}"
            request["warning"] = [*request.get("warning", []), late]
        is_last = len(self.ids) + 1 == self._count
        self.next_step = None if is_last or not is_for_this_rank(request) else step + self._period
        _control.set_alarm()
        if is_for_this_rank(request):
            by_clock = "option.profile_start_time" in request
            self.ids.append(start(request, self._on_result, not by_clock, len(self.ids)))
