"""The ways in which MindSpeed and MindSpeed-LLM change Megatron Core's optimizers."""

import functools
import importlib


def _optimizers():
    return importlib.import_module("megatron.core.optimizer.optimizer")


def _new_step(self):
    """It calls no other step()."""
    if self.prepare_grads():
        return False, None, None
    return self.step_with_ready_grads(), None, None


def replace_step():
    _optimizers().ChainedOptimizer.step = _new_step


def replace_step_under_its_old_name():
    chained = _optimizers().ChainedOptimizer
    chained.step = functools.wraps(chained.step)(lambda self: _new_step(self))


def is_step_replaced():
    """It undoes a patch only where it finds its own function."""
    return _optimizers().ChainedOptimizer.step is _new_step


def wrap_steps():
    def wrapped(method):
        return lambda self: method(self)

    for owner in (_optimizers().ChainedOptimizer, _optimizers().FP32Optimizer):
        for name in ("step", "step_with_ready_grads"):
            setattr(owner, name, wrapped(getattr(owner, name)))


def replace_constructor_and_step():
    def construct(self, parts):
        self.chained_optimizers, self.config, self.is_stub_optimizer = parts, parts[0].config, False
        self.model_chunks = []

    _optimizers().ChainedOptimizer.__init__ = construct
    replace_step()


def replace_class():
    class Replica(_optimizers().ChainedOptimizer):
        step = _new_step

    _optimizers().ChainedOptimizer = Replica


def wrap_instance(optimizer):
    bound = optimizer.step
    optimizer.step = lambda: bound()
