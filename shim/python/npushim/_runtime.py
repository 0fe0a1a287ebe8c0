"""Joins the shim's parts, and switches it on."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import os
import sys
from typing import Any, Callable

from _npushim_boot import switch, when_imported
from npushim import _compiler, _native
from npushim._captures import Captures
from npushim._connection import Connection, Feature
from npushim._hooks.pytorch import PyTorchHooks
from npushim._recorder import Recorder
from npushim._safety import callback, contained
from npushim._steps import Priority, Steps

_VLLM_HOOKS = {
    "vllm.v1.worker.worker_base": "hook_workers",
    "vllm.v1.executor.multiproc_executor": "hook_worker_processes",
    "vllm.v1.engine.core": "hook_scheduler",
    "vllm.v1.engine.core_client": "hook_client",
}


class Shim:
    def __init__(self) -> None:
        self.connection = Connection()
        self.guard = self.connection.guard
        self.captures = Captures(self.connection)
        self.steps = Steps(self.connection, listener=self.captures)
        Feature(self.connection, "stacks", "reading stacks")  # All of its work is native.
        Recorder(self.connection)
        self.pytorch: PyTorchHooks | None = None

        captures = self.captures
        handlers = (
            self._on_explicit_step,
            captures.on_boundary,
            captures.on_interrupt,
            captures.on_entry,
            captures.on_work,
            self.connection.place.wake_event_loop,
        )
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
        when_imported("ray", self._attach_to_ray)
        for module, method in _VLLM_HOOKS.items():
            when_imported(module, functools.partial(self._attach_to_vllm, method))
        when_imported("sglang.srt.managers.scheduler", self._attach_to_sglang)
        self._attach_to_notebook()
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

    def _attach_to_ray(self, _ray: Any) -> None:
        self._attach("ray", lambda hooks: hooks.RayHooks(self.steps))

    def _attach_to_vllm(self, method: str, module: Any) -> None:
        self._attach("vllm", lambda hooks: getattr(hooks.vllm_hooks(self.steps), method)(module))

    def _attach_to_sglang(self, module: Any) -> None:
        self._attach("sglang", lambda hooks: hooks.Sglang(self.steps, module))

    def _attach(self, name: str, use: Callable[[Any], object]) -> None:
        self.steps.guard.run(lambda: use(importlib.import_module(f"npushim._hooks.{name}")))

    def _attach_to_notebook(self) -> None:
        """A kernel that waits for its next cell runs no bytecode until its event loop is woken."""
        if "ipykernel.kernelapp" in sys.modules and "asyncio" in sys.modules:
            with contextlib.suppress(RuntimeError):  # This is no cell.
                self.connection.place.event_loop = sys.modules["asyncio"].get_running_loop()

    def _hook_step_function(self) -> None:
        from npushim._hooks import named_function

        named_function.install_step_boundary(self.steps, os.environ["NPUD_STEP_FN"])

    def _start_own_captures(self) -> None:
        from npushim._own import config_watch, run

        run.install(self.steps, self.captures, os.environ.get("NPUD_RUN", ""))
        config_watch.install(self.captures, os.environ.get("NPUD_CONFIG_DIR", ""))
        self.connection.publish()


shim = Shim()
