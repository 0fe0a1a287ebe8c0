"""Chooses which of a job's several kinds of step is the one that counts."""

from __future__ import annotations

from enum import IntEnum

from npushim import _native, _process
from npushim._safety import contained


class Priority(IntEnum):
    """A source silences all those below it."""

    OPTIMIZER = 1
    FRAMEWORK = 2
    ENGINE = 3  # DeepSpeed, which may step a framework's optimizer.
    NAMED_FUNCTION = 4
    VENDOR_CALL = 5
    EXPLICIT = 6


_owner = 0  # The highest priority that has claimed the count.
_counting = 0  # The priority of the source that counted last.
_base = 0  # The count that set_step gave.


def outranked(priority: Priority) -> bool:
    return priority < _owner


@contained
def announce(priority: Priority, name: str) -> None:
    """Names the source that will count, and silences lower ones from now on."""
    global _owner
    if not outranked(priority):
        _native.set_steady(None)
        _owner = priority
        _process.step_source = name
        _process.publish()


def count(priority: Priority, name: str) -> None:
    """Counts a finished step of this source, unless another outranks it."""
    if (
        priority == _counting == _owner
        and name == _process.step_source
        or priority >= _owner
        and _take_over(priority, name)
    ):
        _native.tick()


def set_count(finished_steps: int) -> None:
    global _base
    _base = finished_steps
    _native.store_step(finished_steps)


def after_fork_in_child() -> None:
    global _counting, _base
    _counting = 0
    _base = _native.current_step()


@contained
def _take_over(priority: Priority, name: str) -> bool:
    """Returns whether this step is still to be counted."""
    global _owner, _counting
    _native.set_steady(None)
    from_another = _counting not in (0, priority)
    _owner = _counting = priority
    _process.step_source = name
    _process.is_stepping = True
    _process.qualify()
    if not from_another:
        return True
    # The count becomes the new source's own. The old one has usually just counted this iteration.
    if _native.current_step() == _base + 1:
        return False
    _native.store_step(_base)
    return True
