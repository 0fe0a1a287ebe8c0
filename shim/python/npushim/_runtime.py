"""Switches the shim on, and joins its parts."""

from __future__ import annotations

import atexit
import functools
import operator
import os
from typing import Any

from _npushim_boot import switch, when_imported
from npushim import _compiler, _control, _native, _process, _safety, _steps
from npushim._hooks import named_function, optimizers, pytorch
from npushim._safety import contained, say

_started = False
_complained = False


@contained
def start() -> None:
    global _started
    if _started or switch("NPUD_ENABLE") is False:
        return
    _started = True
    atexit.register(_control.at_exit)
    os.register_at_fork(after_in_child=_after_fork_in_child)
    when_imported("torch", pytorch.install)
    when_imported("torch_npu.profiler", _install_torch_npu)
    when_imported("mindspore", _install_mindspore)
    named_function.install_step_boundary(os.environ.get("NPUD_STEP_FN", ""))
    _process.publish()
    # Most jobs need neither, and should not pay for their import.
    if os.environ.get("NPUD_RUN") or os.environ.get("NPUD_CONFIG_DIR"):
        from npushim._own import config_watch, run

        run.install(os.environ.get("NPUD_RUN", ""))
        config_watch.install(os.environ.get("NPUD_CONFIG_DIR", ""))
        _process.publish()


@contained
def _install_torch_npu(module: Any) -> None:
    from npushim._hooks import torch_npu

    torch_npu.install(module)


@contained
def _install_mindspore(module: Any) -> None:
    from npushim._hooks import mindspore

    mindspore.install(module)


@contained
def start_explicitly() -> bool:
    """Returns whether the shim is on."""
    was_started = _started
    start()
    if _started:
        if not was_started:
            optimizers.adopt_existing()
        _process.qualify()
    return _started


@contained
def set_step(finished_steps: Any) -> None:
    global _complained
    try:
        count = operator.index(finished_steps)
    except TypeError:
        count = -1
    if not 0 <= count < 2**52:
        if not _complained:
            say(f"set_step({finished_steps!r}) is ignored: it takes a whole number, 0 or more")
        _complained = True
        return
    if not _started:
        start_explicitly()
    if count != _native.current_step():
        _steps.set_count(count)
        _control.on_count_set()


def count_explicit_step() -> None:
    start()
    if _started:
        _steps.count(_steps.Priority.EXPLICIT, "npushim.step")
    if not _started or _safety.stood_down:
        _native.count_explicit_steps(True)


@contained
def _after_fork_in_child() -> None:
    _process.after_fork_in_child()
    _steps.after_fork_in_child()
    _control.after_fork_in_child()


_native.set_handlers(
    *(
        functools.partial(_compiler.call_outside, handler)
        for handler in (count_explicit_step, _control.on_boundary, _control.on_interrupt)
    )
)
