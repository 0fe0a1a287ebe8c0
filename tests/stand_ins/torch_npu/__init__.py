"""torch_npu's real Python profiler, over a stand-in for its native part.

TORCH_NPU_SOURCE names the package's folder in an unpacked wheel. The real __init__ is not run,
since it loads CANN.
"""

import os
import sys
import types

import torch

from . import fake_native

_source = os.environ["TORCH_NPU_SOURCE"]
__path__.append(_source)


def _module(name, **members):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    vars(sys.modules[parent]).setdefault(child, module)
    return module


def _should_print_warning():
    return os.environ.get("RANK", "0") == "0"


_module(
    "torch_npu.utils", __path__=[f"{_source}/utils"], _should_print_warning=_should_print_warning
)
_module("torch_npu.utils.utils", _is_interactive_command_line=lambda: False)
_module(
    "torch_npu.utils.collect_env", get_cann_version=lambda: "8", get_torch_npu_version=lambda: "0"
)
_module("torch_npu._init", __path__=[])
_module("torch_npu._init.common", __path__=[])
_module("torch_npu._init.common.warning_utils", _should_print_warning=_should_print_warning)
_module("torch_npu._C", __path__=[])
_module("torch_npu._C._profiler", **fake_native.PROFILER)
torch.npu = _module("torch_npu.npu", __path__=[], **fake_native.DEVICE)
_module("torch_npu.npu.mstx", mstx=fake_native.mstx)

from .profiler._dynamic_profiler import _dynamic_profiler_monitor_shm as _shm  # noqa: E402
from .profiler._non_intrusive_profile import _NonIntrusiveProfile  # noqa: E402


class _NameByProcess:
    """Its shared memory is named after the hour, so tests would otherwise share requests."""

    def __getattr__(self, name):
        return lambda *_, **__: f"Test{os.getpid()}" if name == "strftime" else self


_shm.datetime = _NameByProcess()
_NonIntrusiveProfile.init()
