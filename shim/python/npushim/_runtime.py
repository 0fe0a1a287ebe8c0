"""Joins the shim's parts, and switches it on."""

from __future__ import annotations

import atexit
import functools
import os
from typing import Any

from _npushim_boot import switch, when_imported
from npushim import _compiler, _native
from npushim._captures import Captures
from npushim._connection import Connection, Feature
from npushim._hooks.pytorch import PyTorchHooks
from npushim._recorder import Recorder
from npushim._safety import callback, contained
from npushim._steps import Priority, Steps


class Shim:
    def __init__(self) -> None:
        self.connection = Connection()
        self.guard = self.connection.guard
        self.captures = Captures(self.connection)
        self.steps = Steps(self.connection, listener=self.captures)
        Feature(self.connection, "stacks", "reading stacks")  # All of its work is native.
        Recorder(self.connection)
        self.pytorch: PyTorchHooks | None = None

        handlers = (self._on_explicit_step, self.captures.on_boundary, self.captures.on_interrupt)
        held: Any = functools.partial(_native.hold_signals, _compiler.call_outside)
        _native.set_handlers(*(functools.partial(held, handler) for handler in handlers))

    def start(self) -> None:
        if not self.connection.is_open and switch("NPUD_ENABLE") is not False:
            _native.watch_signals()
            self._open()

    def start_explicitly(self) -> bool:
        """Returns whether the shim is on."""
        was_open = self.connection.is_open
        self.start()
        return self.connection.is_open and bool(self._become_target(was_open))

    @contained
    def _open(self) -> None:
        connection = self.connection
        if connection.is_open:
            return
        connection.is_open = True
        atexit.register(connection.at_exit)
        os.register_at_fork(after_in_child=callback(connection.after_fork_in_child))
        when_imported("torch", self._attach_to_torch)
        when_imported("torch_npu.profiler", self._attach_to_torch_npu)
        when_imported("mindspore", self._attach_to_mindspore)
        if os.environ.get("NPUD_STEP_FN"):
            self.steps.guard.run(self._hook_step_function)
        connection.publish()
        if os.environ.get("NPUD_RUN") or os.environ.get("NPUD_CONFIG_DIR"):
            self.captures.guard.run(self._start_own_captures)

    @contained
    def _become_target(self, was_open: bool) -> bool:
        if not was_open and self.pytorch is not None:
            self.pytorch.optimizers.adopt_existing()
        self.connection.qualify()
        return True

    def set_step(self, finished_steps: Any) -> None:
        count = self.steps.check_count(finished_steps)
        if count is not None:
            if not self.connection.is_open:
                self.start_explicitly()
            self.steps.set_count(count)

    def _on_explicit_step(self) -> None:
        self.start()
        if self.connection.is_open:
            self.steps.count(Priority.EXPLICIT, "npushim.step")
        if not self.connection.is_open or not self.guard.is_on:
            _native.count_explicit_steps(True)

    @contained
    def _attach_to_torch(self, _torch: Any) -> None:
        self._pytorch_hooks()

    def _pytorch_hooks(self) -> PyTorchHooks:
        if self.pytorch is None:
            self.pytorch = PyTorchHooks(self.steps, self.captures)
        return self.pytorch

    # Most jobs need none of the rest, and should not pay for its import.

    @contained
    def _attach_to_torch_npu(self, profiler: Any) -> None:
        from npushim._hooks.torch_npu import TorchNpuHooks

        # PyTorch may load torch_npu before its own import has ended.
        TorchNpuHooks(self._pytorch_hooks(), profiler)

    @contained
    def _attach_to_mindspore(self, mindspore: Any) -> None:
        from npushim._hooks.mindspore import MindSporeHooks

        MindSporeHooks(self.steps, self.captures, mindspore)

    def _hook_step_function(self) -> None:
        from npushim._hooks import named_function

        named_function.install_step_boundary(self.steps, os.environ["NPUD_STEP_FN"])

    def _start_own_captures(self) -> None:
        from npushim._own import config_watch, run

        run.install(self.steps, self.captures, os.environ.get("NPUD_RUN", ""))
        config_watch.install(self.captures, os.environ.get("NPUD_CONFIG_DIR", ""))
        self.connection.publish()


shim = Shim()
