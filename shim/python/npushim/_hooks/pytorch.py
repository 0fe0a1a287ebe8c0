"""Attaches to PyTorch."""

from __future__ import annotations

import os
from typing import Any

from npushim import _compiler, _job_profiler, _process, _steps
from npushim._backends.pytorch import PyTorch
from npushim._hooks import optimizers, patch, trainers
from npushim._safety import contained

_backend: PyTorch | None = None


def backend() -> PyTorch:
    assert _backend is not None
    return _backend


@contained
def install(torch: Any) -> None:
    global _backend
    if _backend is not None:
        return
    _backend = PyTorch(torch)
    _compiler.attach(torch)
    optimizers.install(_backend)
    trainers.install_for_pytorch()

    profiler = torch.autograd.profiler
    for name in ("_prepare_profiler", "_enable_profiler"):
        patch.around(profiler, name, before=_job_profiler.before_start)
    patch.around(
        profiler,
        "_disable_profiler",
        _job_profiler.before_stop,
        _job_profiler.after_stop,
    )

    if not _process.is_target or _process.backend.name == "none":
        _process.backend = _backend
    if torch.distributed.is_available():
        patch.around(torch.distributed.distributed_c10d, "_update_default_pg", after=_on_group)
        _on_group()
    when_device_initialised("cuda", torch.cuda)
    _process.publish()


def when_device_initialised(kind: str, device_module: Any) -> None:
    if hasattr(device_module, "_lazy_call"):
        device_module._lazy_call(lambda: _on_device(kind))


@contained
def _on_device(kind: str) -> None:
    backend().announced_devices.add((kind, os.getpid()))
    patch.repair_all()
    _process.qualify(_backend)
    _steps.publish_at_next_step()  # It has not chosen which device yet.


@contained
def _on_group() -> None:
    if backend().process_group() is not None:
        patch.repair_all()
        _process.qualify(_backend)
