"""Frameworks whose own step is a better boundary than their inner optimizers' steps.

Both skip the inner step on overflow, and on ranks that have no parameters of their own.
"""

from __future__ import annotations

from typing import Any

from _npushim_boot import when_imported
from npushim import _steps
from npushim._hooks import patch
from npushim._safety import contained


def install() -> None:
    when_imported("deepspeed.runtime.engine", _install_deepspeed)
    when_imported("megatron.core.optimizer.optimizer", _install_megatron)


@contained
def _install_deepspeed(module: Any) -> None:
    priority, name = _steps.Priority.ENGINE, "DeepSpeedEngine.step"
    engine = getattr(module, "DeepSpeedEngine", None)
    # Unlike step(), this runs once for each update and not for each micro-batch.
    if hasattr(engine, "_take_model_step"):
        patch.around(engine, "__init__", before=lambda: _steps.announce(priority, name))
        patch.after_return(engine, "_take_model_step", lambda *_: _steps.count(priority, name))


@contained
def _install_megatron(module: Any) -> None:
    priority, name = _steps.Priority.FRAMEWORK, "MegatronOptimizer.step"
    depth = 0  # A chained optimizer may call step() on each of its parts.

    def enter() -> None:
        nonlocal depth
        depth += 1

    def leave() -> None:
        nonlocal depth
        depth -= 1
        if depth == 0:
            _steps.count(priority, name)

    for kind in ("MixedPrecisionOptimizer", "FP32Optimizer", "ChainedOptimizer"):
        owner = getattr(module, kind, None)
        if owner is not None:
            patch.around(owner, "__init__", before=lambda: _steps.announce(priority, name))
            patch.around(owner, "step", enter, leave)
