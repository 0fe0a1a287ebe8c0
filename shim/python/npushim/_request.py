"""A trace request, as the backends see it. It has already been validated."""

from __future__ import annotations

import socket

from npushim import _native

# The options that the shim itself handles, whatever the backend.
COMMON_OPTIONS = (
    "start_step",
    "iterations",
    "warmup",
    "start_roundup",
    "duration_ms",
    "profile_start_time",
    "timeout_s",
    "max_duration_s",
    "max_pause_s",
    "storage_limit_mb",
    "log_file",
    "activities",
)


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


class Request:
    """It has only the options that differ from their defaults. `text` and `switch` know those."""

    def __init__(self, claimed: _native.Request, role: str) -> None:
        self._options = claimed.options
        self.id = claimed.capture
        self.output_dir = claimed.output_dir
        self.runtime_dir = claimed.runtime_dir
        self.pid = claimed.pid  # As the daemon sees it, which tells containers apart.
        self.is_own = claimed.own  # The job asked for it, and no daemon.
        self.awaits_data = claimed.await_data
        self.awaits_parser = claimed.await_parser
        self.all_threads = claimed.all_threads  # They are all recorded, and any may drive it.
        # Kineto turns a backslash into a slash, so this holds nothing that JSON would escape.
        self.job = "".join(c if c.isprintable() and c not in '"\\' else "_" for c in claimed.job)
        self.role = role
        self.host = socket.gethostname().replace("/", "-")

    @property
    def iterations(self) -> int:
        """0 for a capture by the clock."""
        return int(self.text("iterations"))

    @property
    def warmup(self) -> int:
        return int(self.text("warmup"))

    @property
    def is_open_ended(self) -> bool:
        return self.iterations == 0 and not self.has("duration_ms")

    def wants(self, activity: str) -> bool:
        return activity in self.text("activities").split(",")

    def has(self, option: str) -> bool:
        return bool(self.items(option))

    def items(self, option: str) -> list[str]:
        return self._options.get(option, [])

    def text(self, option: str) -> str:
        return ",".join(self.items(option)) or _native.default_of(option)

    def switch(self, option: str) -> bool:
        return self.text(option) == "true"

    def number(self, option: str) -> float | None:
        return float(self.items(option)[0]) if self.has(option) else None
