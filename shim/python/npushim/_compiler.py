"""Makes the shim invisible to torch.compile: no graph break, no guard, no frame of ours compiled.

Its state is in module variables, as Dynamo's own is, because traced code reads `tracing` from here.
"""

from __future__ import annotations

import sys
import weakref
from types import CodeType
from typing import Any, Callable

from npushim._private import nothing
from npushim._private import torch as private
from npushim._safety import Function, Result, callback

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
def call_outside(function: Callable[..., Result], *args: Any) -> Result:
    """Calls `function` with Dynamo off, even from the middle of a compiled function."""
    set_callback = _set_callback
    previous = set_callback(None)
    try:
        return function(*args)
    finally:
        set_callback(previous)


class Trigger:
    """Calls a function each time that a compiled graph has run, from inside the traced code.

    Traced code sets `token` to None. Dynamo keeps that out of the graph and replays it afterwards,
    which frees the token, whose weak reference makes the call.
    """

    # Dynamo would keep what it finds in a __dict__ alive.
    __slots__ = ("_watch", "function", "token")

    def __init__(self, function: Callable[[], None]) -> None:
        """`function` must be guarded."""
        self.function = function
        self._renew()

    def _renew(self) -> None:
        token = _Token()
        self.token: _Token | None = token
        self._watch = weakref.ref(token, callback(call_outside, self._fire))

    def _fire(self, _watch: object, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing():
            self._renew()
            self.function()


class _Token:
    pass
