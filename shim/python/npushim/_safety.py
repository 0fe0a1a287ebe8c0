"""Keeps the shim's own failures out of the job."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Callable, TypeVar, cast

from npushim import _native

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


def say(text: str) -> None:
    """To the job's log. A path or a name in `text` cannot drive a terminal."""
    text = "".join(c if c.isprintable() or c in "\n\xa0\u3000" else ascii(c)[1:-1] for c in text)
    with contextlib.suppress(OSError):
        os.write(2, f"npushim: {text}\n".encode(errors="replace"))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class Guard:
    """Stands around one part of the shim. The first failure turns that part off, and is said once.

    The job's signal handlers wait until it returns, so every Exception inside it is the shim's.
    """

    def __init__(
        self, title: str, on_failure: Callable[[], None], while_off: Callable[[], None]
    ) -> None:
        self.failure: str | None = None
        self._title = title
        self._on_failure = on_failure
        self._while_off = while_off

    @property
    def is_on(self) -> bool:
        return self.failure is None

    def __call__(self, function: Function) -> Function:
        return cast(Function, functools.partial(self.run, function))

    def run(self, function: Callable[..., Result], *args: Any, **keywords: Any) -> Result | None:
        """The result is None if the part fails, or is off."""
        return _native.hold_signals(self._run, function, args, keywords)

    def attempt(self, function: Callable[[], None]) -> None:
        """For cleaning up after the failure, where another changes nothing."""
        with contextlib.suppress(Exception):
            function()

    def _run(
        self, function: Callable[..., Result], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Result | None:
        if self.failure is not None:
            self._while_off()
            return None
        try:
            return function(*args, **keywords)
        except Exception as error:
            self._fail(error)
            return None

    def _fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = f"{self._title} failed and has turned itself off ({describe(error)})"
            say(f"{self.failure}; the job continues; run 'npuctl doctor' with the job's Python")
            self.attempt(self._on_failure)


def callback(function: Callable[..., object], *args: Any) -> Callable[..., None]:
    """For a weak reference or a fork handler, where Python would drop a signal handler's exception."""
    return functools.partial(_native.hold_signals_in_callback, function, *args)


def contained(method: Function) -> Function:
    """For a method that the job enters: it runs inside its object's `guard`."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **keywords: Any) -> Any:
        return self.guard.run(method, self, *args, **keywords)

    return cast(Function, call)
