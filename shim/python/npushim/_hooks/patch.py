"""Adds calls around a function, and leaves its arguments, result and exceptions as they are."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

from npushim import _compiler

Hook = Callable[..., None]


def around(
    owner: Any,
    name: str,
    before: Callable[[], None] | None = None,
    after: Callable[[], None] | None = None,
) -> None:
    """For rare events. `after` also runs if the function raises. Does nothing if it is absent."""
    original = getattr(owner, name, None)
    if original is None:
        return

    def call(*args: Any, **kwargs: Any) -> Any:
        if before is not None:
            before()
        try:
            return original(*args, **kwargs)
        finally:
            if after is not None:
                after()

    wrapper = functools.wraps(original)(call)
    # A bound class method already has its first argument.
    setattr(owner, name, staticmethod(wrapper) if inspect.ismethod(original) else wrapper)


def after_return(owner: Any, name: str, hook: Hook) -> None:
    """For step boundaries: calls `hook` with the function's positional arguments after it returns.

    Under torch.compile the hook gets no arguments.
    """
    stored = inspect.getattr_static(owner, name)
    if isinstance(stored, (staticmethod, classmethod)):
        setattr(owner, name, type(stored)(_with_hook(stored.__func__, hook)))
    elif inspect.isclass(owner) and not hasattr(stored, "__get__"):
        setattr(owner, name, staticmethod(_with_hook(stored, hook)))
    else:
        setattr(owner, name, _with_hook(getattr(owner, name), hook))


def _with_hook(function: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
    trigger = _compiler.Trigger(hook)

    @_compiler.run_as_is
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if _compiler.tracing():
            trigger.token = None
        else:
            _compiler.call_outside(hook, *args)
        return result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        result = await function(*args, **kwargs)
        hook(*args)
        return result

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
