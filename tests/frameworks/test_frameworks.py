"""Unedited jobs of the frameworks that people train with, and a tool that reads the traces."""

import json
import subprocess

import pytest

import traces
from harness import torchrun
from packages import python_with

pytestmark = pytest.mark.full

# Each takes two batches for a step. The model holds the leash and marks each batch.
MODEL = """
from torch_job import *

class Batches:
    count = 0

    @classmethod
    def run(cls, forward):
        may_run(cls.count) or sys.exit(0)
        cls.count += 1
        with mark(cls.count - 1):
            return forward()

class Net(torch.nn.Linear):
    def forward(self, x):
        return Batches.run(lambda: super(Net, self).forward(x).square().mean())

data = torch.utils.data.DataLoader(torch.randn(999, 8), batch_size=2)
"""
JOBS = {
    "transformers": (
        """
        import transformers

        class Model(transformers.GPT2LMHeadModel):
            def forward(self, input_ids, labels):
                return Batches.run(lambda: super(Model, self).forward(input_ids, labels=labels))

        tokens = torch.randint(50, (999, 8))
        transformers.Trainer(
            Model(transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2)),
            transformers.TrainingArguments(
                "out", per_device_train_batch_size=2, gradient_accumulation_steps=2,
                use_cpu=True, report_to=[], save_strategy="no"),
            train_dataset=[{"input_ids": row, "labels": row} for row in tokens],
        ).train()
        """,
        "AdamW.step",
    ),
    "accelerate": (
        """
        import accelerate
        accelerator = accelerate.Accelerator(gradient_accumulation_steps=2, cpu=True)
        model = Net(8, 1)
        model, optimizer, data = accelerator.prepare(
            model, torch.optim.Adam(model.parameters()), data)
        for batch in data:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch))
                optimizer.step()
                optimizer.zero_grad()
        """,
        "Adam.step",
    ),
    "lightning": (
        """
        import lightning

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = Net(8, 1)

            def training_step(self, batch):
                return self.net(batch)

            def configure_optimizers(self):
                optimizer = torch.optim.Adam(self.parameters())
                return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

        lightning.Trainer(
            accelerator="cpu", accumulate_grad_batches=2, logger=False, enable_checkpointing=False
        ).fit(Module(), data)
        """,
        "Adam.step",
    ),
}
DEEPSPEED = """
    import deepspeed
    model = Net(8, 1)
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.Adam(model.parameters()),
        config={
            "train_micro_batch_size_per_gpu": 2,
            "gradient_accumulation_steps": 2,
            "zero_optimization": {"stage": int(os.environ["STAGE"])},
        },
    )
    for batch in data:
        engine.backward(engine(batch))
        engine.step()
"""


@pytest.fixture(scope="module")
def python():
    return python_with("frameworks", "transformers", "accelerate", "lightning", "deepspeed")


def assert_steps_of_two_batches(site, job, ranks, step_source):
    job.run_until(4)
    assert {(p["step"], p["step_source"]) for p in site.processes(ranks)} == {(2, step_source)}
    for rank in site.capture(job, "--start-step", 3, "--iterations", 2, run=8):
        assert traces.inside_steps(rank["path"]) == {3: ["6", "7"], 4: ["8", "9"]}
        traces.assert_nested(rank["path"])
    job.finish()


@pytest.mark.parametrize("framework", JOBS)
def test_an_unedited_job(site, python, framework):
    source, step_source = JOBS[framework]
    job = site.start_job(source, prelude=MODEL, python=python)
    assert_steps_of_two_batches(site, job, 1, step_source)


@pytest.mark.parametrize("stage", ["0", "2", "3"])
def test_deepspeed(site, python, stage):
    # Its CPU backend would otherwise compile a shared-memory transport.
    no_build = (
        "import deepspeed, sys\nsys.modules['deepspeed.comm.torch'].build_shm_op = lambda: None\n"
    )
    script = site.write_job(DEEPSPEED, MODEL + no_build)
    env = {"STAGE": stage, "DS_ACCELERATOR": "cpu"}
    job = site.launch([python, *torchrun(2)[1:], script], ranks=2, env=env)
    assert_steps_of_two_batches(site, job, 2, "DeepSpeedEngine.step")


def test_holistic_trace_analysis_loads_a_single_process_capture(site):
    job = site.start_job(env={"RANK": "3"})
    site.capture(job, "--start-step", 2, "--iterations", 3, run=6)
    read = (
        "from hta.trace_analysis import TraceAnalysis as A; "
        "a = A(trace_dir='profiling_result', include_last_profiler_step=True); "
        "print([a.t.get_ranks(), [int(step) for step in a.get_profiler_steps()]])"
    )
    python = python_with("hta", "HolisticTraceAnalysis")
    output = subprocess.check_output([python, "-c", read], cwd=site.folder, text=True)
    assert json.loads(output.splitlines()[-1]) == [[3], [2, 3, 4]]


def test_megatron_counts_skipped_updates_and_not_the_step_that_allocates_state(site):
    source = """
        from megatron.core.optimizer import OptimizerConfig
        from megatron.core.optimizer.optimizer import ChainedOptimizer, FP32Optimizer

        class OnCpu(FP32Optimizer):
            def __init__(self, optimizer):  # The real one makes a CUDA tensor.
                self.optimizer, self.config, self.is_stub_optimizer = optimizer, config, False

            def prepare_grads(self):
                return i == 4  # An overflow.

        config = OptimizerConfig(clip_grad=0)
        (model, dense), (_, experts) = make_model(), make_model()
        dense.step()
        optimizer = ChainedOptimizer([OnCpu(dense), OnCpu(experts)])
        optimizer.get_grad_norm = lambda: 0
        for i in iterations():
            backward(model, i)
            optimizer.step()
    """
    job = site.start_job(source, python=python_with("megatron", "megatron-core"))
    job.run_until(2)
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [
        (2, "MegatronOptimizer.step")
    ]
    (rank,) = site.capture(job, "--start-step", 3, "--iterations", 3, run=5)
    traces.assert_iterations(rank["path"], [3, 4, 5])
    assert [len(s) for s in traces.inside_steps(rank["path"], "Optimizer.step#").values()] == [
        2,
        0,
        2,
    ]
