"""A trace request, as the backends see it. It has already been validated."""

from __future__ import annotations

import socket

from npushim._fields import unflatten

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
    "storage_limit_mb",
    "log_file",
    "activities",
)


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


class Request:
    """Only options that differ from their defaults are present."""

    def __init__(self, flat: list[str]) -> None:
        self._fields = unflatten(flat)
        self.id = self._fields["capture"][0]
        self.output_dir = self._fields["output_dir"][0]
        self.runtime_dir = self._fields["runtime_dir"][0]
        # The pid as the daemon sees it, which tells containers apart.
        self.pid = int(self._fields["pid"][0])
        self.is_own = "own" in self._fields  # The job asked for it, and no daemon.
        self.awaits_parser = "await_parser" in self._fields
        self.host = socket.gethostname().replace("/", "-")

    @property
    def iterations(self) -> int:
        """0 for a capture by the clock."""
        return int(self.text("iterations", "0"))

    @property
    def warmup(self) -> int:
        return int(self.text("warmup", "0"))

    @property
    def is_open_ended(self) -> bool:
        return self.iterations == 0 and not self.has("duration_ms")

    def wants(self, activity: str) -> bool:
        return activity in (self.items("activities") or ["CPU", "NPU"])

    def has(self, option: str) -> bool:
        return bool(self.items(option))

    def items(self, option: str) -> list[str]:
        return self._fields.get("option." + option, [])

    def text(self, option: str, default: str) -> str:
        return (self.items(option) or [default])[0]

    def switch(self, option: str, default: bool = False) -> bool:
        return self.text(option, str(default).lower()) == "true"

    def number(self, option: str) -> float | None:
        return float(self.items(option)[0]) if self.has(option) else None
