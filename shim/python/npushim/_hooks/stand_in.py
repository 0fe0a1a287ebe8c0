"""The function that the job finds in the place of a hooked one.

It is a plain function with the original's name, parameters and globals, so inspect, copy, pickle and
torch.compile take it for the original. All that it knows of the shim is one cell of its closure,
which cloudpickle and dill write as a call of the original: their pickles load without npushim.
"""

from __future__ import annotations

import functools
import inspect
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any, Callable

from npushim import _compiler

Decorator = Callable[[Any], Any]

_SOURCE = """
def enclose(_npushim_hook):
    {keyword}def hook({parameters}):
        return ({operator} _npushim_hook.call({arguments}))
    return hook
"""


class Hook:
    def __init__(self, original: Any, decorate: Decorator) -> None:
        self.original = original
        self.decorate = decorate
        self.call = decorate(original)

    def __reduce__(self) -> tuple[Any, ...]:
        return SimpleNamespace, (), {"call": self.original}


def make(function: Any, decorate: Decorator) -> Any:
    """A stand-in for `function` that calls what `decorate` makes of it."""
    # One that has been through a pickle only passes calls on, and such copies must not pile up.
    content = _content(function)
    original = content.call if isinstance(content, SimpleNamespace) else function
    scope = original.__globals__ if inspect.isfunction(original) else vars(functools)
    stand_in = FunctionType(
        _code_like(original), scope, closure=(CellType(Hook(original, decorate)),)
    )
    if inspect.isfunction(function):
        stand_in.__defaults__ = function.__defaults__
        stand_in.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(stand_in, function).__wrapped__ = original
    return stand_in


def hook_of(function: Any) -> Hook | None:
    """Not by a mark, which functools.wraps would copy to a function that may not call ours."""
    content = _content(function)
    return content if isinstance(content, Hook) else None


def _content(function: Any) -> Any:
    is_ours = inspect.isfunction(function) and function.__code__.co_freevars == ("_npushim_hook",)
    return function.__closure__[0].cell_contents if is_ours else None


def _code_like(original: Any) -> CodeType:
    keyword, operator = ("async ", "await") if inspect.iscoroutinefunction(original) else ("", "")
    if not inspect.isfunction(original):
        return _compile(keyword, "*args, **kwargs", operator, "*args, **kwargs")
    code = original.__code__
    if inspect.isgeneratorfunction(original) and not code.co_flags & inspect.CO_ITERABLE_COROUTINE:
        operator = "yield from"
    positional, named, rest, options = _parameters(code)
    parameters = [*positional, *(rest or ["*"] * bool(named)), *named, *options]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    arguments = [*positional, *rest, *(f"{name}={name}" for name in named), *options]
    return _compile(keyword, ", ".join(parameters), operator, ", ".join(arguments))


def _parameters(code: CodeType) -> tuple[list[str], list[str], list[str], list[str]]:
    """The positional ones, the keyword-only ones, and *args and **kwargs if it has them."""
    names, rest, options = inspect.getargs(code)
    count = code.co_argcount
    return names[:count], names[count:], [f"*{rest}"] * bool(rest), [f"**{options}"] * bool(options)


@functools.lru_cache(maxsize=None)
def _compile(keyword: str, parameters: str, operator: str, arguments: str) -> CodeType:
    source = _SOURCE.format(
        keyword=keyword, parameters=parameters, operator=operator, arguments=arguments
    )
    scope: dict[str, Any] = {}
    exec(compile(source, "<npushim>", "exec"), scope)
    code: CodeType = _compiler.run_as_is(scope["enclose"](None)).__code__
    return code
