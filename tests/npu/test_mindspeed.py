"""Megatron Core's real optimizers, patched as MindSpeed patches them."""

import json
import re
from pathlib import Path

import pytest

import ascend
import traces
from ascend import Stack
from packages import folder_with

MEGATRON = "megatron-core==0.12.1"  # The one that MindSpeed's releases are built on.

JOB = """
    from torch_npu.contrib import transfer_to_npu
    import mindspeed_like
    mindspeed_like.replace_step()
    from megatron.core.optimizer import OptimizerConfig
    from megatron.core.optimizer.optimizer import ChainedOptimizer, FP32Optimizer

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("gloo")
    model = torch.nn.Linear(8, 8).cuda()
    config = OptimizerConfig(clip_grad=0)
    optimizer = ChainedOptimizer(
        [FP32Optimizer(torch.optim.AdamW([each]), config, None) for each in model.parameters()]
    )
    for i in iterations():
        optimizer.zero_grad()
        backward(model, i)
        torch.distributed.all_reduce(torch.ones(1))
        optimizer.step()
"""
DYNO_MANUAL = [
    "nputrace --start-step 10 --iterations 2 --activities CPU,NPU --analyse --data-simplification false",
    "nputrace --start-step -1 --iterations 2 --activities CPU,NPU --analyse --data-simplification false",
    "nputrace --start-step 10 --iterations 2 --activities NPU --analyse --data-simplification true",
    "nputrace --start-step 10 --iterations 2 --activities NPU",
    "--hostname localhost nputrace --start-step 10 --iterations 2 --activities NPU",
]
# Four of the commands ask for step 10, so each needs a job of its own.
LATER = pytest.mark.full


@pytest.mark.full
@pytest.mark.parametrize(
    "commands", [(0, 1), *(pytest.param((n,), marks=LATER) for n in (2, 3, 4))], ids=str
)
def test_the_commands_in_dynos_manual(bare_site, commands):
    site = bare_site
    site.ctl("certs", "init", "--dir", "certs")
    remote = ["--certs-dir", "certs", "--port", site.start_tcp_daemon("certs")]
    stack = Stack(site)
    job = stack.start(
        JOB,
        ranks=2,
        env={"PYTHONPATH": folder_with(MEGATRON), "NPUD_ENABLE": None, "MSMONITOR_USE_DAEMON": "1"},
    )
    for command in (DYNO_MANUAL[n] for n in commands):
        job.run(3)
        words = [*remote, *command.split(), "--log-file", site.folder / "profile_data"]
        (first,) = {rank["start_step"] for rank in site.json(*words)["ranks"]}
        assert first == 10 or "-1" in command
        job.run_until(first + 3)
        ranks = site.json(*remote, "wait")["ranks"]
        assert [
            (r["rank"], r["start_step"], r["steps_captured"], r["warnings"]) for r in ranks
        ] == [(rank, first, 2, []) for rank in (0, 1)]
        for rank in ranks:
            check_capture(rank, command, [first, first + 1])
    assert {(p["step"], p["step_source"]) for p in site.processes(2)} == {
        (first + 3, "MegatronOptimizer.step")
    }
    job.finish()


def check_capture(rank, command, steps):
    folder = Path(rank["path"])
    assert re.search(rf"/profile_data/.+_{rank['pid']}_\d{{17}}_ascend_pt$", rank["path"])
    assert any(folder.glob(f"PROF_*/device_{rank['rank']}"))
    # Each iteration has one mean in its forward pass.
    assert ascend.device_tasks(folder).count("aclnnMean") == len(steps)
    timeline = folder / "ASCEND_PROFILER_OUTPUT" / "trace_view.json"
    assert timeline.exists() == ("--analyse" in command)
    assert any(folder.glob("PROF_*/mindstudio_profiler_output")) == ("false" in command)
    if timeline.exists():
        assert "Ascend Hardware" in json.dumps(json.loads(timeline.read_text()))
    if "CPU" in command:
        ascend.assert_iterations(folder, steps)
        traces.assert_iterations(timeline, steps)


ON_THE_CPU = """
    import mindspeed_like
    import megatron.core.optimizer.optimizer as optimizers
    from megatron.core.optimizer import OptimizerConfig

    class OnCpu(optimizers.FP32Optimizer):
        def __init__(self, optimizer):  # The real one makes a CUDA tensor.
            self.optimizer, self.config, self.is_stub_optimizer = optimizer, config, False

        def prepare_grads(self):
            return i % 4 == 0  # An overflow, also in the first step after each patch.

    def build():
        global optimizer
        optimizer = optimizers.ChainedOptimizer([OnCpu(dense), OnCpu(experts)])
        optimizer.get_grad_norm = lambda: 0

    config = OptimizerConfig(clip_grad=0)
    (model, dense), (_, experts) = make_model(), make_model()
    build()
    for i in iterations():
        if os.environ["ZERO_GRAD"]:
            optimizer.zero_grad()
        backward(model, i)
        optimizer.step()
"""
PATCHES = [
    "mindspeed_like.replace_step()",
    "mindspeed_like.replace_step_under_its_old_name()",
    "mindspeed_like.wrap_steps()",
    "mindspeed_like.replace_constructor_and_step() or build()",
    "mindspeed_like.replace_class() or build()",
    "mindspeed_like.wrap_instance(optimizer)",
    "mindspeed_like.replace_step()",
]


@pytest.mark.parametrize("zero_grad", ["1", ""])
def test_one_count_for_each_iteration_whatever_is_patched_and_whenever(site, zero_grad):
    env = {"PYTHONPATH": folder_with(MEGATRON), "ZERO_GRAD": zero_grad}
    job = site.start_job(ON_THE_CPU, env=env)
    for patch in PATCHES:
        job.evaluate(patch)
        first = job.run(0) + 2
        (rank,) = site.capture(job, "--start-step", first, "--iterations", 2, run=4)
        traces.assert_iterations(rank["path"], [first, first + 1])
        assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [
            (first + 2, "MegatronOptimizer.step")
        ], patch
    for _ in range(40):
        job.evaluate("mindspeed_like.replace_step()")
        done = job.run(1)
    assert site.processes(1)[0]["step"] == done
    assert job.evaluate("mindspeed_like.is_step_replaced()")
    job.finish()
