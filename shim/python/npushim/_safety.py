"""Keeps the shim's own failures out of the job."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import traceback
from typing import Any, Callable, TypeVar, cast

from npushim import _native

Function = TypeVar("Function", bound=Callable[..., Any])

stood_down = False
# Called on standing down, and wherever the job enters the shim from then on.
after_standing_down: list[Callable[[], None]] = []


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"npushim: {text}\n".encode(errors="replace"))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def belongs_to_job(error: BaseException) -> bool:
    """Whether this is the job's exception, raised by a signal that arrived during our code."""
    if not isinstance(error, Exception):
        return True
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    handlers = [getattr(handler, "func", handler) for handler in handlers]
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def stand_down(error: Exception) -> None:
    global stood_down
    if stood_down:
        return
    stood_down = True
    reason = f"the shim failed and has turned itself off ({describe(error)})"
    say(f"{reason}; the job goes on")
    _clean_up()
    with contextlib.suppress(Exception):
        _native.close(reason)


def _clean_up() -> None:
    for callback in after_standing_down:
        try:
            callback()
        except Exception as error:
            if belongs_to_job(error):
                raise


def contained(function: Function) -> Function:
    """For code that the job enters: a failure turns the shim off, and the result is then None."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if stood_down:
            _clean_up()
            return None
        try:
            return function(*args, **keywords)
        except Exception as error:
            if belongs_to_job(error):
                raise
            stand_down(error)
            return None

    return cast(Function, call)
