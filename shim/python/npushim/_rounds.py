"""Turns the steps of any number of optimizers into one count for each iteration."""

from __future__ import annotations

from typing import Hashable


class Rounds:
    """An iteration is a round: it lasts until an optimizer that is already in it steps again.

    That is known only afterwards, so the end is predicted. A round is counted at its first step,
    until one optimizer has ended two rounds in a row; from then on, at that optimizer's step.
    """

    def __init__(self) -> None:
        self._members: list[Hashable] = []  # Of the current round, in order.
        self._seen: set[Hashable] = set()
        self._counted = True  # Whether the current round has been.
        self._previous_last: Hashable = None
        self._closer: Hashable = None
        self._newcomer: Hashable = None  # It first appeared at the end of an established round.

    def step(self, key: Hashable) -> int:
        """Returns how many iterations this step finishes: 0 or 1, or 2 to catch up."""
        owed = 0
        if key in self._members or not self._members:
            owed = self._begin_round(key)
        is_new = key not in self._seen
        self._newcomer = key if is_new and self._previous_last is not None else None
        self._seen.add(key)
        self._members.append(key)
        if self._counted or self._closer not in (None, key):
            return owed
        self._counted = True
        return owed + 1

    def has_only(self, key: Hashable) -> bool:
        """Whether a further step of `key` would return 1, and change nothing."""
        is_settled = self._counted and self._newcomer is None
        return is_settled and self._members == [key] and self._closer == self._previous_last == key

    def in_use(self) -> list[Hashable]:
        return list(self._members)

    def _begin_round(self, key: Hashable) -> int:
        last = self._members[-1] if self._members else None
        # A newcomer that steps twice running took over the loop; its first step was an iteration.
        took_over = key == self._newcomer
        owed = int(not self._counted) + int(took_over)
        self._closer = last if last == self._previous_last and self._counted else None
        self._previous_last = last
        self._members = []
        self._counted = False
        return owed
