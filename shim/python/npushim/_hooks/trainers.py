"""Frameworks whose own step is a better boundary than their inner optimizers' steps.

They skip the inner step on overflow, and on ranks that have no parameters of their own.

Add-ons such as MindSpeed replace and wrap these methods, and derive classes, at any time. So the
hooks are put back whenever the framework is about to step.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, NamedTuple

from _npushim_boot import when_imported
from npushim import _compiler
from npushim._hooks import patch
from npushim._hooks.stand_in import Decorator
from npushim._hooks.step_source import StepSource
from npushim._safety import contained
from npushim._steps import Priority, Steps


class Trainer(NamedTuple):
    """Methods of a class and of all that derive from it."""

    module: str
    base: str
    step: str
    # What runs before a step, and may step an optimizer to make it allocate its state.
    preludes: tuple[str, ...]
    # What a step calls, whoever has written it.
    parts: tuple[str, ...] = ()


_MEGATRON = Trainer(
    "megatron.core.optimizer.optimizer",
    "MegatronOptimizer",
    "step",
    preludes=("__init__", "zero_grad", "load_state_dict", "sharded_state_dict"),
    parts=("prepare_grads", "step_with_ready_grads"),
)
# Unlike step(), _take_model_step runs once for each update and not for each micro-batch.
_DEEPSPEED = Trainer(
    "deepspeed.runtime.engine",
    "DeepSpeedEngine",
    "_take_model_step",
    preludes=("__init__", "step", "train_batch", "load_checkpoint"),
)


def install_for_pytorch(steps: Steps) -> None:
    install(_MEGATRON, StepSource(steps, Priority.FRAMEWORK, "MegatronOptimizer.step"))
    install(_DEEPSPEED, StepSource(steps, Priority.ENGINE, "DeepSpeedEngine.step"))


def install(trainer: Trainer, source: StepSource) -> None:
    hooks = _Hooks(trainer, source)
    source.steps.repairs.append(hooks.repair)
    when_imported(trainer.module, lambda _: hooks.repair())


class _Hooks:
    def __init__(self, trainer: Trainer, source: StepSource) -> None:
        self._trainer = trainer
        self._source = source
        self.guard = source.guard
        self._decorators: dict[str, Decorator] = {
            trainer.step: source.counting,
            **dict.fromkeys(trainer.preludes, functools.partial(self._checking, self._on_prelude)),
            **dict.fromkeys(trainer.parts, functools.partial(self._checking, self._on_part)),
        }

    @contained
    def repair(self) -> None:
        base = getattr(sys.modules.get(self._trainer.module), self._trainer.base, None)
        for owner in patch.family(base):
            for name, decorate in self._decorators.items():
                patch.hook_instances(owner, name, decorate)

    def _restore_step(self, instance: Any) -> bool:
        """Returns whether the step's hook was gone, and is back."""

        def is_hooked() -> bool:
            return patch.is_hooked(type(instance), self._trainer.step, self._source.counting)

        if self._source.is_stepping or is_hooked():
            return False
        self.repair()
        return is_hooked()

    @contained
    def _on_prelude(self, instance: Any) -> None:
        self._restore_step(instance)
        self._source.announce()

    @contained
    def _on_part(self, instance: Any) -> None:
        if self._restore_step(instance):
            self._source.count()  # This step began unhooked, so its end will not be seen.

    def _checking(self, check: Callable[[Any], None], method: Callable[..., Any]) -> Any:
        thread, priority = self._source.steps.thread, int(self._source.priority)

        @_compiler.run_as_is
        def call(*args: Any, **kwargs: Any) -> Any:
            if _compiler.tracing() or not args:
                return method(*args, **kwargs)
            _compiler.call_outside(check, args[0])
            outer = thread.inside
            try:
                thread.inside = max(outer, priority)
                return method(*args, **kwargs)
            finally:
                thread.inside = outer

        return call
