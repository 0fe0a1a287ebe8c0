"""Adds calls around a function, and leaves its arguments, result and exceptions as they are."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any, Callable, cast

from npushim._safety import Function

Decorator = Callable[[Any], Any]

_decorators: weakref.WeakKeyDictionary[Any, Decorator] = weakref.WeakKeyDictionary()  # By wrapper.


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


class _InstanceHook:
    """A method that is decorated for instances, while its class still gives the plain function.

    Patchers such as MindSpeed's compare that function by identity, to know what to undo.
    """

    def __init__(self, function: Any, decorate: Decorator) -> None:
        self.function = function
        self.decorate = decorate
        self._decorated = decorate(function)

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
    if _has_hook(inspect.getattr_static(owner, name), decorate):
        return

    def decorate_and_note(function: Any) -> Any:
        wrapper = decorate(function)
        _decorators[wrapper] = decorate
        return wrapper

    replace(owner, name, decorate_and_note)


def _has_hook(method: Any, decorate: Decorator) -> bool:
    """By identity, since functools.wraps copies any mark to a function that may not call ours."""
    if isinstance(method, _InstanceHook):
        return method.decorate == decorate or _has_hook(method.function, decorate)
    if not inspect.isfunction(method) or method not in _decorators:
        return False
    return _decorators[method] == decorate or _has_hook(vars(method).get("__wrapped__"), decorate)


def family(base: Any) -> list[type]:
    """The class and all that derive from it; nothing if it is no class."""
    classes = [base] if inspect.isclass(base) else []
    for each in classes:
        classes += [child for child in type.__subclasses__(each) if child not in classes]
    return classes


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
