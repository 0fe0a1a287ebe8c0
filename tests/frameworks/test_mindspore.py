"""The MindSpore backend, on the real wheel on the CPU."""

import json
import os
import stat
from pathlib import Path

import pytest

from ascend import STAND_INS
from packages import folder_with, python_with

pytestmark = pytest.mark.full

PRELUDE = """
import os, sys, time
import mindspore as ms
import numpy as np
from leash import iterations, may_run

ms.set_device("CPU")
ms.set_context(mode=getattr(ms, os.environ.get("MODE", "PYNATIVE_MODE")))
ms.set_seed(0)
net = ms.nn.Dense(8, 1)
optimizer = ms.nn.SGD(net.trainable_params(), 0.01)
rows = np.random.default_rng(0).random((400, 9), dtype=np.float32)
data = ms.dataset.NumpySlicesDataset((rows[:, :8], rows[:, 8:]), shuffle=False).batch(2)
began_us, losses = [], []

class Leash(ms.train.Callback):
    def on_train_step_begin(self, context):
        may_run(len(began_us)) or sys.exit(0)
        began_us.append(time.time_ns() // 1000)

    def on_train_step_end(self, context):
        losses.append(float(context.original_args().net_outputs).hex())

model = ms.train.Model(net, ms.nn.MSELoss(), optimizer, metrics={"mae"})
"""
TRAIN = "model.train(9, data, callbacks=[Leash()])"
CUSTOM_LOOP = """
    import npushim

    def forward(x):
        return net(x).square().mean()

    gradients = ms.value_and_grad(forward, None, optimizer.parameters)

    def train_step(x):
        loss, values = gradients(x)
        optimizer(values)
        return loss

    if ms.get_context("mode") == ms.GRAPH_MODE:
        train_step = ms.jit(train_step)
    for i in iterations():
        began_us.append(time.time_ns() // 1000)
        float(train_step(ms.Tensor(rows[:2, :8])))
        npushim.step()
"""
LOOPS = {
    "train": (TRAIN, "mindspore Model.train"),
    "fit": (
        "import copy\nmodel.fit(99, copy.deepcopy(data).take(4), data.take(2), callbacks=[Leash()])",
        "mindspore Model.train",
    ),
    "callback": (
        "from npushim.mindspore import StepCallback\n"
        "model.train(9, data, callbacks=[Leash(), StepCallback()])",
        "npushim.step",
    ),
    "custom": (CUSTOM_LOOP, "npushim.step"),
}


def start(site, source=TRAIN, **options):
    python = python_with("mindspore", "mindspore", "numpy<2")
    return site.start_job(source, prelude=PRELUDE, python=python, **options)


def assert_iterations(job, rank, iterations):
    """Each step's time holds the start of that iteration alone, and some of the operators."""
    steps = json.loads(Path(rank["path"], "npushim_steps.json").read_text())
    began_us = job.evaluate("began_us")
    assert {
        step["step"]: [
            i for i, us in enumerate(began_us) if step["begin_us"] <= us <= step["end_us"]
        ]
        for step in steps
    } == {i: [i] for i in iterations}
    return steps


@pytest.mark.parametrize("mode", ["PYNATIVE_MODE", "GRAPH_MODE"])
@pytest.mark.parametrize("loop", LOOPS)
def test_steps_are_numbered_as_in_pytorch(site, loop, mode):
    source, step_source = LOOPS[loop]
    job = start(site, source, env={"MODE": mode})
    job.run_until(2)
    assert [(p["backend"], p["step"], p["step_source"]) for p in site.processes(1)] == [
        ("mindspore", 2, step_source)
    ]
    (rank,) = site.capture(job, "--start-step", 5, "--iterations", 2, "--analyse", run=6)
    steps = assert_iterations(job, rank, [5, 6])
    events = json.loads(Path(rank["path"], "ASCEND_PROFILER_OUTPUT/trace_view.json").read_text())
    updates = [float(e["ts"]) for e in events if e["ph"] == "X" and "SGD" in e["name"]]
    assert updates and all(steps[0]["begin_us"] <= us <= steps[1]["end_us"] for us in updates)

    (rank,) = site.capture(job, "--start-step", -1, "--iterations", 1, run=3)
    assert_iterations(job, rank, [9])
    job.finish()


def test_options_ranks_and_modes(site):
    jobs = [
        start(site, "os.umask(0)\n" + TRAIN, env={"RANK_ID": str(rank)}, listed=rank + 1)
        for rank in (0, 1)
    ]
    flags = ["--with-flops", "--op-attr", "--gc-detect-threshold", 1, "--l2-cache"]
    (rank,) = site.capture(jobs[1], "--iterations", 1, "--rank-list", 1, *flags, run=3)
    assert (rank["rank"], rank["pid"]) == (1, jobs[1].pid)
    for flag in ("--with-flops", "--op-attr", "--gc-detect-threshold", "--l2-cache"):
        assert any(warning.startswith(flag) for warning in rank["warnings"]), rank["warnings"]
    assert not any("as root" in warning for warning in rank["warnings"])
    for path in Path(rank["path"]).rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) & ~(0o750 if path.is_dir() else 0o640) == 0
    assert jobs[1].evaluate("os.umask(0)") == 0
    assert len(os.listdir(site.folder / "profiling_result")) == 1
    odd = site.ctl("nputrace", "--iterations", 1, "--log-file", "a=b", code=1)
    assert "accepts only letters" in odd.stdout


def test_losses_are_bit_identical_and_an_exit_leaves_a_partial_capture(site):
    off = start(site, listed=0, env={"NPUD_ENABLE": None})
    off.run_until(12)
    job = start(site)
    site.capture(job, "--iterations", 3, "--warmup", 1, run=6)
    site.ctl("nputrace", "--iterations", 99)
    job.run_until(12)
    assert job.evaluate("losses") == off.evaluate("losses")
    job.finish()
    (rank,) = site.json("wait", code=3)["ranks"]
    assert rank["error"] == "the job exited, after 5 of 99 steps"


def test_the_jobs_own_profiler_comes_first(site):
    job = start(site)
    site.ctl("nputrace", "--iterations", 99)
    job.run(3)
    job.evaluate(
        "globals().update(own=ms.profiler.profile(activities=[ms.profiler.ProfilerActivity.CPU], "
        "on_trace_ready=ms.profiler.tensorboard_trace_handler('theirs')))"
    )
    assert "its own profiler" in site.json("wait", code=3)["ranks"][0]["error"]
    assert "its own profiler" in site.ctl("nputrace", "--iterations", 1, code=1).stdout
    job.run(2)
    job.evaluate("own.stop()")
    assert list(site.folder.glob("theirs/*_ascend_ms/ASCEND_PROFILER_OUTPUT/trace_view.json"))
    site.capture(job, "--iterations", 1, run=2)
    job.finish()


def test_an_explicit_monitor_step_wins(site):
    source = """
        from mindspore.profiler import DynamicProfilerMonitor
        monitor = DynamicProfilerMonitor(cfg_path="config", output_path="theirs")
        data = data.take(3)
        for i in iterations():
            began_us.append(time.time_ns() // 1000)
            model.train(1, data)
            monitor.step()
    """
    job = start(site, source)
    job.run_until(2)
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [
        (2, "DynamicProfilerMonitor.step")
    ]
    assert_iterations(job, site.capture(job, "--iterations", 2, run=3)[0], [3, 4])


def test_a_capture_of_the_first_step_leaves_room_for_the_next(site):
    job = start(site)
    for first in (0, 4):
        (rank,) = site.capture(job, "--start-step", first, "--iterations", 2, run=3)
        assert rank["start_step"] == first


def test_two_processes_on_one_npu(site):
    # MindSpore's Ascend plugin does not load here, so the job only says that it uses an NPU.
    claim = """
        context = {"device_target": "Ascend", "device_id": int(os.environ["NPU"])}
        ms.get_context = lambda key, real=ms.get_context: context.get(key, real(key))
        for i in iterations():
            __import__("npushim").step()
    """
    jobs = [start(site, claim, env={"NPU": npu}, listed=n) for n, npu in enumerate("112", 1)]
    for job in jobs:
        job.run(1)
    ranks = site.json("nputrace", "--iterations", 1, code=3)["ranks"]
    (refused,) = [rank for rank in ranks if rank["state"] != "armed"]
    (holder,) = {jobs[0].pid, jobs[1].pid} - {refused["pid"]}
    assert f"pid {holder} " in refused["error"]


@pytest.mark.parametrize("simplifies", [False, True])
def test_parsing_simplifies_the_data_only_if_that_was_asked_for(bare_site, simplifies):
    site = bare_site
    capture = site.folder / "host_1_20260101000000000_ascend_ms"
    settings = {"activities": ["NPU"], "export_type": ["db"], "is_set_schedule": True}
    info = {
        "profiler_parameters": {**settings, "data_simplification": simplifies},
        "ms_profiler_info": {"rank_id": "0", "device_id": "0"},
        "jit_level": "",
    }
    for name, text in {
        "profiler_info_0.json": json.dumps(info),
        "PROF_1/device_0/data/stars_soc.data.0.slice_0": "1 MatMul",
        "FRAMEWORK/none": "",
        "PROF_1/host/host_start.log": "[Host]\nclock_monotonic_raw = 1\ncntvct = 1",
        "PROF_1/host/start_info": '{"collectionTimeBegin": 1, "clockMonotonicRaw": 1}',
    }.items():
        (capture / name).parent.mkdir(parents=True, exist_ok=True)
        (capture / name).write_text(text)
    site.env["PATH"] = f"{STAND_INS}/cann/tools/profiler/bin:{site.env['PATH']}"
    site.ctl("parse", capture, "--python", python_with("mindspore", "mindspore", "numpy<2"))
    assert any(capture.glob("ASCEND_PROFILER_OUTPUT/*.db"))
    assert any(capture.glob("PROF_1/mindstudio_profiler_log")) != simplifies


def test_the_pynative_trainer_of_mindformers(site):
    # Its real callback handler. The packages above it would import all of its models.
    source = """
        import types
        for name in ("", ".tools", ".pynative", ".pynative.callback", ".tools.logger"):
            module = sys.modules["mindformers" + name] = types.ModuleType("mindformers" + name)
            module.__path__ = [os.environ["SOURCE"] + "/mindformers" + name.replace(".", "/")]
        module.logger = None
        from mindformers.pynative.callback.callback import CallbackHandler
        handler = CallbackHandler()
        handler.on_train_begin(None, None)
        for i in iterations():
            handler.on_step_begin(None, None)
            began_us.append(time.time_ns() // 1000)
            float(net(ms.Tensor(rows[:2, :8])).sum())
            handler.on_step_end(None, None, loss=0)
    """
    job = start(site, source, env={"SOURCE": folder_with("mindformers==2.1.0")})
    (rank,) = site.capture(job, "--start-step", 2, "--iterations", 2, run=5)
    assert_iterations(job, rank, [2, 3])
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [
        (5, "mindformers Trainer")
    ]
