"""Notices when the wall clock is set during a capture. Profilers take their times from it."""

from __future__ import annotations

import time

_LEAST_JUMP_S = 0.01


class ClockWatch:
    """NTP's gradual corrections move both clocks alike, so only a jump changes their difference."""

    def __init__(self) -> None:
        self.jump_s = 0.0  # The largest so far.
        self._least, self._most = _difference()

    def look(self) -> None:
        least, most = _difference()
        jump_s = max(least - self._most, 0.0) + min(most - self._least, 0.0)
        if abs(jump_s) > max(abs(self.jump_s), _LEAST_JUMP_S):
            self.jump_s = jump_s
        self._least, self._most = least, most

    def warning(self) -> str:
        way = "forward" if self.jump_s > 0 else "back"
        return (
            f"the wall clock jumped {way} by {abs(self.jump_s):.2f} s during the capture, so the "
            "trace's times may be wrong; capture again"
        )


def _difference() -> tuple[float, float]:
    """Bounds on the wall clock less the monotonic one. The thread may stall between the readings."""
    # Tools such as freezegun replace time.time() and time.monotonic(), but not the profiler's clock.
    before = time.clock_gettime(time.CLOCK_MONOTONIC)
    wall = time.clock_gettime(time.CLOCK_REALTIME)
    return wall - time.clock_gettime(time.CLOCK_MONOTONIC), wall - before
