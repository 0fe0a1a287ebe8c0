"""The steps feature: counts the job's steps, from whichever of its sources leads."""

from __future__ import annotations

import operator
import threading
from enum import IntEnum
from typing import Any, Callable, Protocol

from npushim import _native
from npushim._connection import Connection, Feature
from npushim._precedence import Precedence
from npushim._safety import contained, say


class Priority(IntEnum):
    """A source silences those below it, for as long as it fires."""

    TASK = 1  # Each call that a Ray worker runs.
    OPTIMIZER = 2
    FRAMEWORK = 3
    ENGINE = 4  # DeepSpeed, which may step a framework's optimizer.
    SERVING = 5  # An inference engine.
    NAMED_FUNCTION = 6
    VENDOR_CALL = 7
    EXPLICIT = 8


class _ThreadState(threading.local):
    inside = 0  # The highest source that this thread is in a call of.
    tasks = 0  # How many of Ray's it is running.


class Listener(Protocol):
    """Hears of all but ordinary steps, which the native counter announces. It never raises."""

    def on_count_set(self) -> None: ...
    def on_renumbering(self, reason: str) -> None: ...
    def on_uncounted_step(self) -> None: ...
    def on_late_step(self) -> None: ...
    def on_description(self, label: Callable[[], str]) -> None: ...


class Steps(Feature):
    def __init__(self, connection: Connection, listener: Listener) -> None:
        super().__init__(connection, "steps", "counting steps")
        self.source_name = ""
        self.thread = _ThreadState()
        # Each puts back hooks that other code has replaced.
        self.repairs: list[Callable[[], None]] = []
        # The sources whose steps begin as a call is entered. The time between calls is idle.
        self._with_entry = {Priority.TASK, Priority.SERVING, Priority.NAMED_FUNCTION}
        self._entry_source = 0  # The one of them that counts the steps, or is expected to.
        self._sees_tasks = False
        self._steps_outside_tasks = False  # As in Ray Train, which has a thread for its loop.
        self._listener = listener
        self.describe_step = listener.on_description
        self._precedence = Precedence()
        self._announced = 0
        # The leader's, while its steps need nothing but counting.
        self._published_name: str | None = None
        self._has_complained = False

    def facts(self) -> _native.Facts:
        return {"step_source": self.source_name}

    def facts_while_off(self) -> _native.Facts:
        return {"step_source": ""}

    def while_off(self) -> None:
        self.publish_at_next_step()
        _native.track_work(False, False)
        self._listener.on_uncounted_step()

    def after_fork_in_child(self) -> None:
        self._precedence = Precedence(_native.current_step())
        self._entry_source, self._sees_tasks = 0, False

    def begins_steps(self, priority: int) -> bool:
        """Whether a call of this source has to be announced with `_native.enter_step`."""
        return priority == self._entry_source

    def counts_tasks_as_work(self) -> bool:
        """One task may run an engine's whole loop."""
        return self._entry_source <= Priority.TASK

    def see_tasks(self) -> None:
        self._sees_tasks = True
        self._track_work()

    def lose_entry(self, priority: Priority) -> None:
        """For a source that is compiled into a graph, of which only the end is seen."""
        if priority in self._with_entry:
            self._with_entry.discard(priority)
            self._track_work()

    def _track_work(self) -> None:
        source = self._precedence.leader or self._announced
        self._entry_source = source if source in self._with_entry else 0
        has_tasks = self._sees_tasks and not self._steps_outside_tasks
        _native.track_work(bool(self._entry_source) or has_tasks, bool(self._entry_source))

    def only_counts(self, priority: Priority) -> bool:
        """Whether a step of this source needs nothing but to be counted."""
        return priority == self._precedence.leader and bool(self._published_name)

    @contained
    def announce(self, priority: Priority, name: str) -> None:
        """Names the source that is expected to count, until one does. It silences no other."""
        if self._precedence.leader == Priority.TASK < priority:
            self._listener.on_renumbering(
                f"ended early, because the job's steps now come from {name}"
            )
            self._precedence = Precedence()
            _native.store_step(0)
        if not self._precedence.leader and priority > self._announced:
            self._announced, self.source_name = priority, name
            self._track_work()
            self.connection.publish()

    def is_enclosed(self, priority: Priority) -> bool:
        """Whether a step that ends here is only a part of a higher source's."""
        if priority == Priority.VENDOR_CALL and self.thread.inside == Priority.SERVING:
            return True  # vLLM on Ascend makes this call in each of its steps.
        if priority >= self.thread.inside:
            return False
        self._precedence.on_enclosed_step(priority, _native.current_step())
        return True

    def count(self, priority: Priority, name: str) -> None:
        """Counts a finished step of this source, unless another silences it."""
        is_as_before = name == self._published_name and priority == self._precedence.leader
        if (is_as_before and priority >= self.thread.inside) or self._arbitrate(priority, name):
            _native.tick()

    def count_several(self, number: int, priority: Priority, name: str) -> None:
        """More than one at a time means that an earlier step was not recognised as it ended."""
        for _ in range(number):
            if number > 1 and priority == self._precedence.leader:
                self._listener.on_late_step()
            self.count(priority, name)

    def publish_at_next_step(self) -> None:
        """For facts that only the thread that steps can read."""
        self._published_name = None
        _native.set_steady(None)
        _native.count_explicit_steps(False)

    @contained
    def repair_hooks(self) -> None:
        """For moments at which a job has usually finished patching, such as a new optimizer."""
        for repair in self.repairs:
            repair()

    @contained
    def check_count(self, finished_steps: Any) -> int | None:
        """None for a wrong one, which is said once."""
        try:
            count = operator.index(finished_steps)
        except TypeError:
            count = -1
        if 0 <= count < 2**52:
            return count
        if not self._has_complained:
            say(f"set_step({finished_steps!r}) is ignored: it takes a whole number, 0 or more")
        self._has_complained = True
        return None

    @contained
    def set_count(self, finished_steps: int) -> None:
        if finished_steps != _native.current_step():
            self._precedence.set_base(finished_steps)
            _native.store_step(finished_steps)
            self._listener.on_count_set()

    @contained
    def _arbitrate(self, priority: Priority, name: str) -> bool:
        """Returns whether this step is still to be counted."""
        if self.is_enclosed(priority):
            return False
        connection = self.connection
        leads = priority == self._precedence.leader
        if leads and name == self.source_name and connection.backend.may_open_device():
            return True
        step = _native.current_step()
        new_step = step + 1 if leads else self._precedence.on_step(priority, step)
        if new_step is None:
            return False
        _native.set_steady(None)
        _native.count_explicit_steps(priority == Priority.EXPLICIT)
        self.source_name = self._published_name = name
        self._steps_outside_tasks = self.thread.tasks == 0
        self._track_work()
        connection.is_stepping = True
        connection.backend.look_for_device()
        connection.qualify()
        if connection.backend.may_open_device():
            self.publish_at_next_step()
        if new_step == step:
            return False  # The old leader has just counted this iteration.
        if new_step != step + 1:
            reason = f"ended early, because the job's steps now come from {name}"
            self._listener.on_renumbering(reason)
            _native.store_step(new_step - 1)
        return True
