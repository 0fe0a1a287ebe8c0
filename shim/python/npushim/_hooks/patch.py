"""Adds calls around a function, and leaves its arguments, result and exceptions as they are."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from typing import Any, Callable, cast

from npushim._hooks import stand_in
from npushim._hooks.stand_in import Decorator
from npushim._safety import Function


def around(
    owner: Any,
    name: str,
    before: Callable[[], None] | None = None,
    after: Callable[[], None] | None = None,
) -> None:
    """For rare events. `after` also runs if the function raises. Does nothing if it is absent."""

    def decorate(original: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if before is not None:
                before()
            try:
                return original(*args, **kwargs)
            finally:
                if after is not None:
                    after()

        return call

    if owner is not None and getattr(owner, name, None) is not None:
        replace(owner, name, decorate)


class _InstanceHook:
    """A method that is decorated for instances, while its class still gives the plain function.

    Patchers such as MindSpeed's compare that function by identity, to know what to undo.
    """

    def __init__(self, function: Any, decorate: Decorator) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.decorate = decorate
        self._decorated = stand_in.make(function, decorate)

    def __reduce__(self) -> tuple[Any, ...]:
        """A class that is pickled by value holds the plain function."""
        return operator.getitem, ((self.function,), 0)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self.function.__get__(None, owner)
        return self._decorated.__get__(instance, owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._decorated(*args, **kwargs)


def hook_instances(owner: type, name: str, decorate: Decorator) -> None:
    """Decorates a plain method of that very class, unless the hook is already there.

    Other code may hide the hook and still call it, so a hook has to be safe inside itself.
    """
    stored = vars(owner).get(name)
    is_method = inspect.isfunction(stored) or isinstance(stored, _InstanceHook)
    if is_method and not _has_hook(stored, decorate):
        setattr(owner, name, _InstanceHook(stored, decorate))


def is_hooked(owner: type, name: str, decorate: Decorator) -> bool:
    """Whether the method that its instances get has the hook."""
    for each in owner.__mro__:
        if name in vars(each):
            return _has_hook(vars(each)[name], decorate)
    return False


def ensure(owner: Any, name: str, decorate: Decorator) -> None:
    """Like `replace`, unless that hook is still the first thing that a call reaches."""
    if not _has_hook(inspect.getattr_static(owner, name), decorate):
        replace(owner, name, decorate)


def _has_hook(method: Any, decorate: Decorator) -> bool:
    if isinstance(method, _InstanceHook):
        return method.decorate == decorate or _has_hook(method.function, decorate)
    hook = stand_in.hook_of(method)
    return hook is not None and (hook.decorate == decorate or _has_hook(hook.original, decorate))


def family(base: Any) -> list[type]:
    """The class and all that derive from it; nothing if it is no class."""
    classes = [base] if inspect.isclass(base) else []
    for each in classes:
        classes += [child for child in type.__subclasses__(each) if child not in classes]
    return classes


def replace(owner: Any, name: str, decorate: Decorator) -> None:
    """Decorates a function or any kind of method where it stands."""
    stored = inspect.getattr_static(owner, name, None)
    kind: Any = None
    if isinstance(stored, (staticmethod, classmethod)):
        kind, original = type(stored), stored.__func__
    else:
        original = getattr(owner, name)
        if inspect.isclass(owner) and not hasattr(stored, "__get__"):
            kind = staticmethod
    wrapper = stand_in.make(original, decorate)
    for member in dir(original):  # Such as an lru_cache's cache_clear.
        if not member.startswith("_"):
            setattr(wrapper, member, getattr(original, member))
    setattr(owner, name, kind(wrapper) if kind else wrapper)
    # Pickle finds a function by its name. That of an inherited or imported one leads elsewhere.
    if _found_by_name(wrapper) is original:
        if inspect.isclass(owner):
            wrapper.__module__ = owner.__module__
            wrapper.__qualname__ = f"{owner.__qualname__}.{name}"
        elif inspect.ismodule(owner):
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name


def _found_by_name(function: Any) -> Any:
    found = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found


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
