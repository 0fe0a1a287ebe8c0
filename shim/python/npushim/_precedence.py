"""Decides whose count is the job's step, when several sources of steps fire."""

from __future__ import annotations

from collections import Counter

# Steps of a lower source that may pass without one of the leader's, beyond twice the longest gap.
LEAST_PATIENCE = 10
# What ran before a source's first step may be a long phase without it, and no gap.
_LONGEST_FIRST_GAP = 256


class Precedence:
    """Each source has a count of its own. The highest source that still fires leads.

    Sources are their priorities. The leader's steps do not come through here: `step`, the job's
    count, shows them. No clock is read, so all ranks of a job change their leader at the same step.
    """

    def __init__(self, base: int = 0) -> None:
        self.leader = 0  # None has fired.
        self._longest_gap = 0
        self.set_base(base)

    def set_base(self, step: int) -> None:
        """Every source counts on from `step`."""
        self._base = step
        self._counts: Counter[int] = Counter()  # Since the base; the leader's is out of date.
        self._unanswered: Counter[int] = Counter()  # Steps since the leader's last one.
        self._unanswered_at = step
        self._enclosed_at: dict[int, int] = {}
        self._led_from: int | None = None  # The step at which a higher source last fired.

    def on_step(self, source: int, step: int) -> int | None:
        """Takes a step of a source that does not lead. If it leads now, returns the job's step."""
        self._counts[source] += 1
        if source > self.leader:
            gap = min(step - self._base, _LONGEST_FIRST_GAP)
            self._note_gap(gap if self._led_from is None else step - self._led_from)
            return self._lead(source, step, None)
        if step != self._unanswered_at:
            self._note_gap(max(self._unanswered.values(), default=0))
            self._unanswered.clear()
            self._unanswered_at = step
        self._unanswered[source] += 1
        if self._unanswered[source] <= LEAST_PATIENCE + 2 * self._longest_gap:
            return None
        return self._lead(source, step, self._unanswered[source])

    def on_enclosed_step(self, source: int, step: int) -> None:
        """Takes a step inside a call of a higher source. All in one call count as one."""
        if source != self.leader and self._enclosed_at.get(source) != step:
            self._enclosed_at[source] = step
            self._counts[source] += 1

    def _note_gap(self, gap: int) -> None:
        self._longest_gap = max(self._longest_gap, gap)

    def _lead(self, source: int, step: int, unanswered: int | None) -> int:
        self._counts[self.leader] = step - self._base
        self.leader = source
        self._unanswered.clear()
        new_step = self._base + self._counts[source]
        self._led_from = None if unanswered is None else new_step - unanswered
        return new_step
