"""Makes the shim invisible to torch.compile: no graph break, no guard, no frame of ours compiled.

Its state is in module variables, as Dynamo's own is, because traced code reads `tracing` from here.
"""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any, Callable

from npushim import _native
from npushim._private import nothing
from npushim._private import torch as private
from npushim._safety import Function

# True only in code that Dynamo is tracing. Look it up through this module at each call.
tracing: Callable[[], bool] = bool
_set_callback: Callable[[object], object] = nothing
_hidden_code: set[CodeType] = set()


def attach() -> None:
    """Call once torch is imported. It does not import Dynamo."""
    global _set_callback, tracing
    # One call of each shows that it works. Later calls have no guard around them.
    private.set_eval_frame(private.set_eval_frame(None))
    private.is_compiling()
    _set_callback, tracing = private.set_eval_frame.get(), private.is_compiling.get()
    for code in _hidden_code:
        private.skip_code(code)


def run_as_is(function: Function) -> Function:
    """Dynamo never compiles this function as a frame of its own; its callees are unaffected."""
    if function.__code__ not in _hidden_code:
        _hidden_code.add(function.__code__)
        if _set_callback is not nothing:
            private.skip_code(function.__code__)
    return function


@run_as_is
def call_outside(function: Callable[..., None], *args: Any) -> None:
    """Calls `function` with Dynamo off, even from the middle of a compiled function."""
    set_callback = _set_callback
    callback = set_callback(None)
    try:
        function(*args)
    finally:
        set_callback(callback)


class Trigger:
    """Calls a function each time that a compiled graph has run, from inside the traced code.

    Traced code sets `token` to None. Dynamo keeps that out of the graph and replays it afterwards,
    which frees the token, whose finalizer makes the call.
    """

    # Dynamo would keep what it finds in a __dict__ alive.
    __slots__ = ("function", "token")

    def __init__(self, function: Callable[[], None]) -> None:
        """`function` must be guarded."""
        self.function = function
        self.token: _Token | None = _Token(self)


class _Token:
    def __init__(self, trigger: Trigger) -> None:
        self._trigger = trigger

    @run_as_is
    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> object:
        try:
            # The token is also freed when its trigger is collected.
            if not _is_finalizing() and self._trigger.token is None:
                call_outside(self._fire)
        except BaseException as error:
            # It is the job's own, from a signal, and Python would drop it on leaving a finalizer.
            return _native.raise_when_freed(error)
        return None

    def _fire(self) -> None:
        self._trigger.token = _Token(self._trigger)
        self._trigger.function()
