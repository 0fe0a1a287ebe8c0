"""Adds calls around a function, and leaves its arguments, result and exceptions as they are."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, cast

from npushim import _compiler
from npushim._safety import Function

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
    replace(owner, name, lambda function: _with_hook(function, hook))


def replace(owner: Any, name: str, decorate: Callable[[Any], Any]) -> None:
    """Decorates a function or any kind of method where it stands."""
    stored = inspect.getattr_static(owner, name)
    if isinstance(stored, (staticmethod, classmethod)):
        setattr(owner, name, type(stored)(decorate(stored.__func__)))
    elif inspect.isclass(owner) and not hasattr(stored, "__get__"):
        setattr(owner, name, staticmethod(decorate(stored)))
    else:
        original = getattr(owner, name)
        wrapper = decorate(original)
        for member in dir(original):  # Such as an lru_cache's cache_clear.
            if not member.startswith("_"):
                setattr(wrapper, member, getattr(original, member))
        setattr(owner, name, wrapper)


def between(function: Function, enter: Callable[[], Any], leave: Callable[[Any], None]) -> Function:
    """Calls `leave` with what `enter` returned, once a call or its coroutine or generator has ended.

    A contextmanager would write to the job's exceptions, which may be frozen.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        entry = enter()
        try:
            return function(*args, **kwargs)
        finally:
            leave(entry)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        entry = enter()
        try:
            return await function(*args, **kwargs)
        finally:
            leave(entry)

    def generate(*args: Any, **kwargs: Any) -> Any:
        entry = enter()
        try:
            return (yield from function(*args, **kwargs))
        finally:
            leave(entry)

    wrapper: Any = generate if inspect.isgeneratorfunction(function) else call
    wrapper = call_async if inspect.iscoroutinefunction(function) else wrapper
    return cast(Function, functools.wraps(function)(wrapper))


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
