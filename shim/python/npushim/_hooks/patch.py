"""Adds calls around a function, and leaves its arguments, result and exceptions as they are."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections import Counter
from typing import Any, Callable, cast

from npushim._safety import Function

Decorator = Callable[[Any], Any]

_MOST_REPAIRS = 16

# Each puts back hooks that other code has replaced.
repairs: list[Callable[[], None]] = []
_decorators: weakref.WeakKeyDictionary[Any, Decorator] = weakref.WeakKeyDictionary()  # By wrapper.
_times_hooked: weakref.WeakKeyDictionary[type, Counter[str]] = weakref.WeakKeyDictionary()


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


def ensure(owner: Any, name: str, decorate: Decorator) -> None:
    """Like `replace`, unless that hook is still the first thing that a call reaches.

    Another wrapper may hide the hook and still call it, so a hook has to be safe inside itself.
    """
    stored = inspect.getattr_static(owner, name)
    if is_decorated(getattr(stored, "__func__", stored), decorate):
        return
    # A patcher that also puts itself back on top would otherwise deepen the call without end.
    times = _times_hooked.setdefault(owner, Counter()) if inspect.isclass(owner) else Counter()
    times[name] += 1
    if times[name] > _MOST_REPAIRS:
        return

    def decorate_and_note(function: Any) -> Any:
        wrapper = decorate(function)
        _decorators[wrapper] = decorate
        return wrapper

    replace(owner, name, decorate_and_note)


def is_decorated(function: Any, decorate: Decorator) -> bool:
    """By identity, since functools.wraps copies any mark to a function that may not call ours."""
    while inspect.isfunction(function) and function in _decorators:
        if _decorators[function] == decorate:
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def family(base: Any) -> list[type]:
    """The class and all that derive from it; nothing if it is no class."""
    classes = [base] if inspect.isclass(base) else []
    for each in classes:
        classes += [child for child in type.__subclasses__(each) if child not in classes]
    return classes


def repair_all() -> None:
    """For moments at which a job has usually finished patching: it builds its optimizer."""
    for repair in repairs:
        repair()


def replace(owner: Any, name: str, decorate: Decorator) -> None:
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
