"""Makes the calls of a function into steps."""

from __future__ import annotations

import inspect
import threading
from typing import Any, Callable

from npushim import _compiler, _native
from npushim._steps import Priority, Steps


class _ThreadState(threading.local):
    is_stepping = False


class StepSource:
    """A step ends as the outermost call returns. Inside a call, lower sources are silent."""

    def __init__(self, steps: Steps, priority: Priority, name: str) -> None:
        self.steps = steps
        self.guard = steps.guard
        self.priority = priority
        self.name = name
        self._thread = _ThreadState()
        self._trigger = _compiler.Trigger(self.guard(self._count_compiled))

    @property
    def is_stepping(self) -> bool:
        """Whether this thread is inside a step."""
        return self._thread.is_stepping

    def announce(self) -> None:
        self.steps.announce(self.priority, self.name)

    def count(self, *_arguments: Any) -> None:
        """Gets the call's positional arguments; under torch.compile, none."""
        self.steps.count(self.priority, self.name)

    def _count_compiled(self) -> None:
        self.steps.lose_entry(self.priority)
        self.count()

    def counting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates the function."""
        own, shared, trigger = self._thread, self.steps.thread, self._trigger
        priority, count, begins_steps = int(self.priority), self.count, self.steps.begins_steps

        @_compiler.run_as_is
        def call(*args: Any, **kwargs: Any) -> Any:
            if _compiler.tracing():
                result = function(*args, **kwargs)
                trigger.token = None
                return result
            if own.is_stepping:
                return function(*args, **kwargs)
            outer, has_failed = shared.inside, True
            has_entered = _compiler.call_outside(begins_steps, priority)
            try:
                own.is_stepping, shared.inside = True, max(outer, priority)
                if has_entered:
                    _native.enter_step()
                result = function(*args, **kwargs)
                has_failed = False
            finally:
                own.is_stepping, shared.inside = False, outer
                if has_entered:
                    _native.leave_step(has_failed)
            _compiler.call_outside(count, *args)
            return result

        # Coroutines share their thread, so it does not tell which is inside which.
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            has_entered, has_failed = begins_steps(priority), True
            try:
                if has_entered:
                    _native.enter_step()
                result = await function(*args, **kwargs)
                has_failed = False
            finally:
                if has_entered:
                    _native.leave_step(has_failed)
            count(*args)
            return result

        return call_async if inspect.iscoroutinefunction(function) else call
