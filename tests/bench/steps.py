"""What an idle step costs, explicit and through the optimizer, beside torch_npu's own."""

from __future__ import annotations

from typing import Any, Iterator

from ascend import STAND_INS, Stack
from figures import Figure, new_site

# PyTorch does not wrap a step() that says it is hooked, and its wrapper's 10 us would drown ours.
IDLE_OPTIMIZER = """
    import gc, timeit
    class Idle(torch.optim.Optimizer):
        def step(self): pass
        step.hooked = True
    bare_step = Idle.step
    optimizer = Idle([torch.nn.Parameter(torch.ones(1))], {})
    hooked_step, empty = Idle.step, gc.isenabled
"""
EXPLICIT = "    from npushim import step\n    step()\n    may_run(0)"
AUTOMATIC = "    optimizer.step()\n    may_run(0)"
THEIRS = """
    import torch_npu
    from torch_npu.profiler.dynamic_profile import step
    from torch_npu.profiler._non_intrusive_profile import _NonIntrusiveProfile
    make_model("npu")[1].step()
    hook = _NonIntrusiveProfile._optimizer_step_post_hook
    may_run(0)
"""


def nanoseconds(job: Any, statement: str, calls: int = 200_000) -> float:
    """The best of 25 runs, loop included."""
    runs = f"timeit.repeat({statement!r}, globals=globals(), number={calls}, repeat=25)"
    return float(job.evaluate(f"min({runs})")) / calls * 1e9


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.start_daemon()
        job = site.start_job(IDLE_OPTIMIZER + EXPLICIT)
        step_ns, empty_ns = nanoseconds(job, "step()"), nanoseconds(job, "empty()")
        job = site.start_job(IDLE_OPTIMIZER + AUTOMATIC, listed=2)
        hook_ns = nanoseconds(job, "hooked_step(optimizer)") - nanoseconds(
            job, "bare_step(optimizer)"
        )
        if max(each["step"] for each in site.processes(2) if each["pid"] == job.pid) < 1_000_000:
            raise RuntimeError("the hook did not count the steps")

        env = {
            "NPUD_ENABLE": "0",
            "MSMONITOR_USE_DAEMON": "1",
            "PYTHONPATH": str(STAND_INS / "ipc_monitor"),
        }
        job = Stack(site).start(IDLE_OPTIMIZER + THEIRS, listed=0, env=env)
        their_step_ns = nanoseconds(job, "step()", 20_000)
        their_hook_ns = nanoseconds(job, "hook(optimizer, (), None)", 20_000)
    yield Figure(
        "Idle `npushim.step()`",
        f"{step_ns:.0f} ns",
        f"torch_npu: {their_step_ns:.0f} ns; an empty C call: {empty_ns:.0f} ns",
        "1/25 of torch_npu's; 3 empty calls",
        step_ns <= min(their_step_ns / 25, 3 * empty_ns),
    )
    yield Figure(
        "Added to each `optimizer.step()` by the automatic hook",
        f"{hook_ns:.0f} ns",
        f"torch_npu's hook: {their_hook_ns:.0f} ns",
        "1/10 of it",
        hook_ns <= their_hook_ns / 10,
    )
