"""Makes the calls of a function into steps."""

from __future__ import annotations

import inspect
import threading
from typing import Any, Callable

from npushim import _compiler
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
        self._trigger = _compiler.Trigger(self.guard(self.count))

    @property
    def is_stepping(self) -> bool:
        """Whether this thread is inside a step."""
        return self._thread.is_stepping

    def announce(self) -> None:
        self.steps.announce(self.priority, self.name)

    def count(self, *_arguments: Any) -> None:
        """Gets the call's positional arguments; under torch.compile, none."""
        self.steps.count(self.priority, self.name)

    def counting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates the function."""
        own, shared, trigger = self._thread, self.steps.thread, self._trigger
        priority, count = int(self.priority), self.count

        @_compiler.run_as_is
        def call(*args: Any, **kwargs: Any) -> Any:
            if _compiler.tracing():
                result = function(*args, **kwargs)
                trigger.token = None
                return result
            if own.is_stepping:
                return function(*args, **kwargs)
            outer = shared.inside
            try:
                own.is_stepping, shared.inside = True, max(outer, priority)
                result = function(*args, **kwargs)
            finally:
                own.is_stepping, shared.inside = False, outer
            _compiler.call_outside(count, *args)
            return result

        # Coroutines share their thread, so it does not tell which is inside which.
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            result = await function(*args, **kwargs)
            count(*args)
            return result

        return call_async if inspect.iscoroutinefunction(function) else call
