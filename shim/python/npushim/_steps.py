"""Counts the job's steps, from whichever of its sources leads."""

from __future__ import annotations

import threading
from enum import IntEnum

from npushim import _control, _native, _process
from npushim._precedence import Precedence
from npushim._safety import contained


class Priority(IntEnum):
    """A source silences those below it, for as long as it fires."""

    OPTIMIZER = 1
    FRAMEWORK = 2
    ENGINE = 3  # DeepSpeed, which may step a framework's optimizer.
    NAMED_FUNCTION = 4
    VENDOR_CALL = 5
    EXPLICIT = 6


class _ThreadState(threading.local):
    inside = 0  # The highest source that this thread is in a call of.


thread = _ThreadState()
_precedence = Precedence()
_announced = 0
_published_name = ""  # The leader's, while its steps need nothing but counting.


def only_counts(priority: Priority) -> bool:
    """Whether a step of this source needs nothing but to be counted."""
    return priority == _precedence.leader and bool(_published_name)


def announce(priority: Priority, name: str) -> None:
    """Names the source that is expected to count, until one does. It silences no other."""
    global _announced
    if not _precedence.leader and priority > _announced:
        _announced = priority
        _process.step_source = name
        _process.publish()


def is_enclosed(priority: Priority) -> bool:
    """Whether a step that ends here is only a part of a higher source's."""
    if priority >= thread.inside:
        return False
    _precedence.on_enclosed_step(priority, _native.current_step())
    return True


def count(priority: Priority, name: str) -> None:
    """Counts a finished step of this source, unless another silences it."""
    is_as_before = priority == _precedence.leader and name == _published_name
    if (is_as_before and priority >= thread.inside) or _arbitrate(priority, name):
        _native.tick()


def publish_at_next_step() -> None:
    """For facts that only the thread that steps can read."""
    global _published_name
    _published_name = ""
    _native.set_steady(None)
    _native.count_explicit_steps(False)


def set_count(finished_steps: int) -> None:
    _precedence.set_base(finished_steps)
    _native.store_step(finished_steps)


def after_fork_in_child() -> None:
    global _precedence
    _precedence = Precedence(_native.current_step())


@contained
def _arbitrate(priority: Priority, name: str) -> bool:
    """Returns whether this step is still to be counted."""
    global _published_name
    if is_enclosed(priority):
        return False
    leads = priority == _precedence.leader
    if leads and name == _process.step_source and _process.backend.may_open_device():
        return True
    step = _native.current_step()
    new_step = step + 1 if leads else _precedence.on_step(priority, step)
    if new_step is None:
        return False
    _native.set_steady(None)
    _native.count_explicit_steps(priority == Priority.EXPLICIT)
    _process.step_source = _published_name = name
    _process.is_stepping = True
    _process.backend.look_for_device()
    _process.qualify()
    if _process.backend.may_open_device():
        publish_at_next_step()
    if new_step == step:
        return False  # The old leader has just counted this iteration.
    if new_step != step + 1:
        _control.on_renumbering(f"ended early, because the job's steps now come from {name}")
        _native.store_step(new_step - 1)
    return True
