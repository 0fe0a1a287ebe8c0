"""PyTorch's private names."""

from __future__ import annotations

import sys
import threading
import types
from typing import Any

from npushim._private import Name, nothing

# Modules whose frames mean that a graph is being traced or compiled, or a module imported.
UNINTERRUPTIBLE_MODULES = (
    "importlib._bootstrap",
    "_frozen_importlib",
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "torch.jit._trace",
    "torch.fx.",
    "torch.cuda",
    "torch_npu.npu",
    "torch.autograd.profiler",
    "torch.profiler",
    "torch_npu.profiler",
)


def _guess_graph_task() -> int:
    """Backward runs below autograd's Python functions, or on a thread that Python has not made."""
    frame, modules = sys._getframe(), []
    while frame.f_back is not None:
        frame = frame.f_back
        modules.append(frame.f_globals.get("__name__"))
    is_main = threading.get_ident() == threading.main_thread().ident
    return 0 if "torch.autograd" in modules or not (is_main or modules[-1] == "threading") else -1


# torch.compile.
_SEEN = "torch.compile may see the shim's code, and compile more graphs"
set_eval_frame = Name("torch:_C._dynamo.eval_frame.set_eval_frame", without=_SEEN, fallback=nothing)
_skip = Name(
    "torch:_C._dynamo.eval_frame.set_code_exec_strategy",
    "torch:_C._dynamo.eval_frame.skip_code",
    without=_SEEN,
    fallback=nothing,
)
_frame_action = Name("torch:_C._dynamo.eval_frame._FrameAction", without="")
_frame_strategy = Name("torch:_C._dynamo.eval_frame._FrameExecStrategy", without="")
is_compiling = Name(
    "torch:compiler.is_dynamo_compiling",
    "torch:_utils.is_compiling",
    without=_SEEN,
    fallback=lambda: False,
)

# Steps.
patch_step_function = Name(
    "torch:optim.Optimizer._patch_step_function",
    without="an optimizer is seen when it is built, and not when it is copied or unpickled",
)
sequence_number = Name(
    "torch:_C._autograd._get_sequence_nr",
    without="an optimizer's first steps inside a method named step may count as one",
    fallback=lambda: 0,
)
graph_task_id = Name(
    "torch:_C._current_graph_task_id",
    without="backward is recognised by its Python frames, which is slower",
    fallback=_guess_graph_task,
)

# The job's place.
_LATER = "is noticed only at the next step"
update_default_group = Name(
    "torch.distributed.distributed_c10d:_update_default_pg", without=f"a process group {_LATER}"
)
default_store = Name(
    "torch.distributed.distributed_c10d:_get_default_store",
    without="only the launcher's variables distinguish this job from others",
    fallback=nothing,
)
when_cuda_initialised = Name("torch:cuda._lazy_call", without=f"a GPU {_LATER}", fallback=nothing)

# Captures.
dispatch_modes = Name(
    "torch:_C._len_torch_dispatch_stack",
    without="a capture by time starts and stops only where a step ends",
    fallback=lambda: 1,
)
enable_record_function = Name(
    "torch:autograd._enable_record_function",
    without="a child that is forked during a capture continues to record into its own memory",
    fallback=nothing,
)
on_profiler_stop = Name(
    "torch:autograd.profiler._run_on_profiler_stop", without="", fallback=nothing
)
experimental_config = Name("torch:_C._profiler._ExperimentalConfig", without="")
profiler_enabled = Name("torch:autograd._profiler_enabled")
prepare_profiler = Name("torch:autograd.profiler._prepare_profiler")
enable_profiler = Name("torch:autograd.profiler._enable_profiler")
disable_profiler = Name("torch:autograd.profiler._disable_profiler")
disable_unobserved = Name("torch:autograd._disable_profiler")
prepare_unobserved = Name("torch:autograd._prepare_profiler")
enable_unobserved = Name("torch:autograd._enable_profiler")
start_trace = Name("torch:autograd.profiler.profile._start_trace")
end_range = Name("torch:ops.profiler._record_function_exit._RecordFunction")

# Hangs. Which of these exist depends on how PyTorch was built.
gloo_flight_recorder = Name("torch:_C._distributed_c10d._dump_fr_trace_json", without="")
nccl_flight_recorder = Name("torch:_C._distributed_c10d._dump_nccl_trace_json", without="")


def skip_code(code: types.CodeType) -> None:
    """Dynamo never compiles this code as a frame of its own."""
    action, strategy = _frame_action.find(), _frame_strategy.find()
    arguments = [strategy(action.SKIP, action.DEFAULT)] if action and strategy else []
    _skip(code, *arguments)


def plain_settings(profile_class: Any) -> tuple[Any, Any]:
    """The arguments that prepare or enable a profiler of the CPU, with no options."""
    plain = profile_class(use_kineto=True)
    return plain.config(), plain.kineto_activities


def may_have_optimizers() -> bool:
    """Building one imports Dynamo."""
    return "torch._dynamo" in sys.modules


def lock_of_compiler() -> Any:
    """Dynamo holds it while it compiles. None if that has not been imported."""
    return getattr(sys.modules.get("torch._dynamo.convert_frame"), "compile_lock", None)


def without_loading_inductor(function: Any) -> Any:
    """prepare_trace reads a setting of Inductor, which takes seconds to import."""
    if "torch._inductor.config" in sys.modules or not isinstance(function, types.FunctionType):
        return function
    scope = {**function.__globals__, "hasattr": lambda o, n: n != "_inductor" and hasattr(o, n)}
    return types.FunctionType(
        function.__code__, scope, None, function.__defaults__, function.__closure__
    )


def has_stock_export(profile: Any) -> bool:
    """Whether exporting is no more than ProfilerResult.save, as in an unpatched PyTorch."""
    result = profile.profiler.kineto_results
    return (
        type(result).__name__ == "_ProfilerResult"
        and type(type(result)).__name__ == "pybind11_type"
        and hasattr(result, "trace_start_ns")
        and all(
            getattr(owner.export_chrome_trace, "__globals__", {}).get("__name__") == module
            for owner, module in (
                (profile, "torch.profiler.profiler"),
                (profile.profiler, "torch.autograd.profiler"),
            )
        )
    )
