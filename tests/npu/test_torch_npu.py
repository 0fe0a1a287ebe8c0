"""The torch_npu backend, on the whole wheel over a fake CANN."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ascend
import traces
from ascend import LOOP, OLDEST, VERSIONS, Stack
from harness import TRAINING_LOOP, eventually

# From CANN's acl_prof.h.
API, TASK_TIME, METRICS, AICPU, L2_CACHE, HCCL = 0x1, 0x2, 0x4, 0x8, 0x10, 0x20
MARKERS, RUNTIME_API, TASK_TIME_L0, TASK_MEMORY, OP_ATTR = 0x80, 0x100, 0x800, 0x1000, 0x4000
MEMORY_FREQUENCY, IO_FREQUENCY, INTERCONNECTION_FREQUENCY, HOST_SYS = 3, 5, 6, 8
METRIC_NUMBERS = {
    "ArithmeticUtilization": 0,
    "PipeUtilization": 1,
    "Memory": 2,
    "MemoryL0": 3,
    "ResourceConflictRatio": 4,
    "MemoryUB": 5,
    "L2Cache": 6,
    "MemoryAccess": 8,
    "AiCoreNone": 255,
}
LEVEL0 = TASK_TIME_L0 | API
LEVEL1 = TASK_TIME | API | HCCL | METRICS
DEFAULTS = {"switches": LEVEL0, "metrics": 255, "settings": {}, "domains": []}
BOTH_DOMAINS = {"switches": LEVEL0 | MARKERS, "domains": ["a", "b"]}

# The flags; what they change for CANN; the start of each warning.
MAPPINGS = [
    ("", {}, []),
    ("--activities NPU", {}, []),
    (
        "--profile-memory",
        {"switches": LEVEL0 | TASK_MEMORY, "settings": {MEMORY_FREQUENCY: "50"}},
        [],
    ),
    ("--l2-cache", {"switches": LEVEL0 | L2_CACHE}, []),
    ("--op-attr --export-type Db", {"switches": LEVEL0 | OP_ATTR}, []),
    ("--profiler-level Level1", {"switches": LEVEL1, "metrics": 1}, []),
    ("--profiler-level level2", {"switches": LEVEL1 | RUNTIME_API | AICPU, "metrics": 1}, []),
    *(
        (
            f"--profiler-level Level1 --aic-metrics {name}",
            {"switches": LEVEL1, "metrics": number},
            [],
        )
        for name, number in METRIC_NUMBERS.items()
    ),
    ("--sys-io", {"settings": {IO_FREQUENCY: "100"}}, []),
    ("--sys-interconnection", {"settings": {INTERCONNECTION_FREQUENCY: "50"}}, []),
    ("--host-sys cpu,MEM,network", {"settings": {HOST_SYS: "cpu,mem,network"}}, []),
    ("--msprof-tx", BOTH_DOMAINS, []),
    ("--msprof-tx --mstx-domain-include a,c", {**BOTH_DOMAINS, "domains": ["a"]}, []),
    ("--msprof-tx --mstx-domain-exclude a", {**BOTH_DOMAINS, "domains": ["b"]}, []),
    ("--profiler-level Level_none --msprof-tx", {**BOTH_DOMAINS, "switches": MARKERS}, []),
    (
        "--profiler-level Level_none",
        {**BOTH_DOMAINS, "switches": MARKERS},
        ["the profiler changed --msprof-tx from off to on"],
    ),
    ("--aic-metrics Memory", {}, ["the profiler changed --aic-metrics from Memory to AiCoreNone"]),
    ("--op-attr", {}, ["the profiler changed --op-attr from on to off"]),
    (
        "--mstx-domain-include a",
        {},
        ["the profiler changed --mstx-domain-include from a to nothing"],
    ),
    (
        "--msprof-tx --mstx-domain-include a --mstx-domain-exclude b",
        {**BOTH_DOMAINS, "domains": ["a"]},
        ["the profiler changed --mstx-domain-exclude from b to nothing"],
    ),
    ("--activities NPU --gc-detect-threshold 1", {}, ["--gc-detect-threshold: no effect"]),
]
# torch_npu 2.1.0.post8 is from before these, and from before domains and the warm-up.
LATER_FLAGS = ("--sys-", "--host-sys", "--mstx-domain", "MemoryAccess", "AiCoreNone")
MARKING_LOOP = LOOP.replace(
    "optimizer.step()",
    """for domain in os.environ.get("DOMAINS", ""):
            torch.npu.mstx.mark("hello", None, domain)
        optimizer.step()""",
)


@pytest.fixture(params=VERSIONS)
def stack(site, request):
    return Stack(site, request.param)


def what_reached_cann(calls):
    (start,) = [call for call in calls if call["call"] == "aclprofStart"]
    settings = [call for call in calls if call["call"] == "aclprofSetConfig"]
    return {
        "switches": start["switches"],
        "metrics": start["metrics"],
        "settings": {call["kind"]: ",".join(sorted(call["value"].split(","))) for call in settings},
        "domains": sorted({call["domain"] for call in calls if "domain" in call}),
    }


def info_of(rank):
    (path,) = Path(rank["path"]).glob("profiler_info*.json")
    return json.loads(path.read_text())["config"]


@pytest.mark.full
def test_why_knows_the_accelerator_and_hccls_flight_recorder(site, stack):
    job = stack.start()
    job.run(100)
    dumps = "{each.__name__: each().decode() for each in sys.modules['npushim._native'].flight_recorders}"
    dump = job.evaluate(dumps).get("_dump_hccl_trace_json")
    assert dump is None if stack.version == OLDEST else "version" in json.loads(dump)
    eventually(lambda: "--capture" in site.ctl("why").stdout, "the recorder's next sample")
    job.finish()


def test_every_flag_reaches_cann_and_resets_are_reported(site, stack):
    is_old = stack.version == OLDEST
    job = stack.start(MARKING_LOOP, env={"DOMAINS": "" if is_old else "ab"})
    assert site.processes(1)[0]["backend"] == "torch_npu"
    for flags, changes, warnings in MAPPINGS:
        if is_old and (flags.endswith("Level_none") or any(f in flags for f in LATER_FLAGS)):
            continue
        (rank,) = site.capture(job, "--iterations", 1, *flags.split(), run=2)
        expected = {**DEFAULTS, **changes, **({"domains": []} if is_old else {})}
        assert what_reached_cann(stack.take_calls(job.pid)) == expected, flags
        assert len(rank["warnings"]) == len(warnings), (flags, rank["warnings"])
        assert all(map(str.startswith, rank["warnings"], warnings)), (flags, rank["warnings"])
        assert bool(ascend.device_tasks(rank["path"])) == ("Level_none" not in flags)
        assert Path(rank["path"], "FRAMEWORK").exists() == ("--activities NPU" not in flags)

    (rank,) = site.capture(job, "--iterations", 1, "--activities", "CPU", "--l2-cache", run=2)
    assert rank["warnings"] == ["--l2-cache: no effect without the NPU activity"]
    assert not [name for name in stack.take_names(job.pid) if name.startswith("aclprof")]

    # These are for torch_npu alone.
    for name in ("record_shapes", "with_stack", "with_flops", "with_modules"):
        (rank,) = site.capture(job, "--iterations", 1, "--" + name, run=2)
        assert [key for key, on in info_of(rank)["common_config"].items() if on is True] == [name]
        assert what_reached_cann(stack.take_calls(job.pid)) == DEFAULTS

    flags = "--iterations 2 --warmup 1 --msprof-tx"
    flags += " --export-type Db --data-simplification false --gc-detect-threshold 0.5"
    (rank,) = site.capture(job, *flags.split(), run=4)
    config = info_of(rank)["experimental_config"]
    assert config["_export_type"] in ("db", ["db"])
    assert (config["_data_simplification"], config["_gc_detect_threshold"]) == (False, 0.5)
    assert {"active": 2, "warmup": 1}.items() <= info_of(rank)["common_config"]["schedule"].items()
    steps = [rank["start_step"], rank["start_step"] + 1]
    order = [f"{c['call']} {c.get('message', '')}".strip() for c in stack.take_calls(job.pid)]
    assert order[-3] == "aclrtSynchronizeDevice"
    assert [call for call in order if call.startswith(("aclprof", "mstxRange"))] == [
        "aclprofInit",
        *["aclprofWarmup"] * (not is_old),
        "aclprofStart",
        *(f"mstxRange{end} ProfilerStep#{step}" for step in steps for end in ("Start", "End")),
        "aclprofStop",
        "aclprofFinalize",
    ]
    ascend.assert_iterations(rank["path"], steps)
    job.finish()


@pytest.mark.full
def test_options_that_an_old_version_lacks_are_warnings(site):
    stack = Stack(site, OLDEST)
    job = stack.start()
    flags = (
        "--iterations 1 --sys-io --host-sys cpu --profiler-level Level1 --aic-metrics AiCoreNone"
    )
    (rank,) = site.capture(job, *flags.split(), run=2)
    assert [warning.split(":")[0] for warning in rank["warnings"]] == [
        "--host-sys is ignored",
        "--sys-io is ignored",
        "the profiler changed --aic-metrics from AiCoreNone to PipeUtilization",
    ]
    assert what_reached_cann(stack.take_calls(job.pid))["settings"] == {}
    ascend.assert_iterations(rank["path"], [1])


@pytest.mark.full
def test_the_jobs_own_profiler_and_its_settings_are_left_intact(site, stack):
    source = """
    api = torch_npu.profiler
    own = api.profile(on_trace_ready=api.tensorboard_trace_handler("own", analyse_flag=False))
    """
    job = stack.start(source.rstrip(" ") + LOOP)
    site.ctl("nputrace", "--iterations", 5)
    job.run(3)
    job.evaluate("own.start()")
    (rank,) = site.json("wait", code=3)["ranks"]
    assert (
        "the job started its own profiler" in rank["error"] and "/profiling_result/" in rank["path"]
    )
    assert "its own profiler" in site.ctl("nputrace", "--iterations", 1, code=1).stdout
    job.run(1)
    job.evaluate("own.stop()")
    (theirs,) = site.folder.glob("own/*")
    assert [name for *_, name in ascend.framework_ranges(theirs)] == ["iteration-3"]
    assert ascend.device_tasks(theirs)

    (site.folder / "dump.json").write_text("{}")
    job.evaluate("torch.npu.set_dump('dump.json')")
    assert "dumping tensors" in site.ctl("nputrace", "--iterations", 1, code=1).stdout
    job.evaluate("torch.npu.finalize_dump()")
    site.capture(job, "--iterations", 1, run=2)


def own_shared_memory():
    """torch_npu names its shared memory after the hour, so jobs would share their requests."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to give the job a /dev/shm of its own")
    return ["unshare", "-m", "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "-"]


@pytest.mark.parametrize("plugin", [False, True])
@pytest.mark.full
def test_with_torch_npus_own_hook_active(site, plugin):
    stack = Stack(site)
    env = {"NPUD_ENABLE": None, "MSMONITOR_USE_DAEMON": "1"}
    env["PYTHONPATH"] = str(ascend.STAND_INS / "ipc_monitor") if plugin else None
    job = stack.start(env=env, wrapper=own_shared_memory())
    (rank,) = site.capture(job, "--start-step", 3, "--iterations", 2, run=6)
    ascend.assert_iterations(rank["path"], [3, 4])
    assert [(p["step"], p["step_source"]) for p in site.processes(1, "--all")] == [(6, "SGD.step")]
    assert job.evaluate("torch_npu.profiler.dynamic_profile._DynamicProfile().cur_step") == 6
    assert stack.take_names(job.pid).count("aclprofStart") == 1
    if plugin:
        site.ctl("nputrace", "--iterations", 10**6)
        keys = "PROFILE_START_STEP=99\nACTIVITIES_ITERATIONS=1\nPROFILE_ACTIVITIES=CPU,NPU\n"
        keys += "ACTIVITIES_LOG_FILE=theirs"
        job.run(2)
        (site.folder / "draft").write_text(keys)
        (site.folder / "draft").rename(site.folder / "dyno-request")
        theirs = "torch_npu.profiler.dynamic_profile._DynamicProfile()"
        delivered = f"b'theirs' in bytes({theirs}._dynamic_monitor._shm_obj.shm.buf)"
        eventually(lambda: job.evaluate(delivered), "the plugin's request")
        job.run_until(102)
        assert any(site.folder.glob("theirs/*/profiler_info*"))
        assert "the job started its own profiler" in site.json("wait", code=3)["ranks"][0]["error"]
        switches = [name for name in stack.take_names(job.pid) if name.startswith("aclprofSt")]
        assert switches == ["aclprofStart", "aclprofStop"] * 2
    job.finish()


@pytest.mark.full
def test_an_explicit_dynamic_profile_step_wins_over_the_optimizer(site):
    source = """
        import torch_npu.profiler.dynamic_profile as dp
        model, optimizer = make_model("npu")
        for i in iterations():
            backward(model, i)
            optimizer.step()
            optimizer.step()
            dp.step()
            i >= 6 and __import__("npushim").step()
    """
    job = Stack(site).start(source, env={"MSMONITOR_USE_DAEMON": "1"}, wrapper=own_shared_memory())
    (rank,) = site.capture(job, "--start-step", 3, "--iterations", 2, run=6)
    ascend.assert_iterations(rank["path"], [3, 4])
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [
        (6, "torch_npu dynamic_profile.step")
    ]
    job.run(5)  # Now with two explicit calls, which count once.
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [(5, "npushim.step")]
    job.finish()


def test_a_job_that_has_opened_no_npu_gets_a_cpu_capture_also_under_transfer_to_npu(site, stack):
    source = """
        import npushim
        npushim.init()
        for i in iterations():  # PyTorch's own backward and optimizers may open the NPU.
            with mark(i):
                torch.ones(2) + 1
            npushim.step()
    """
    job = stack.start(source)
    job.run(1)
    for _ in range(2):
        (rank,) = site.capture(job, "--iterations", 1, "--warmup", 1, "--with-stack", run=3)
        assert rank["backend"] == "torch"
        traces.assert_iterations(rank["path"], [rank["start_step"]])
        assert stack.take_names(job.pid) == []
        job.evaluate("bool(__import__('torch_npu.contrib.transfer_to_npu'))")
    rebound = "torch.profiler.ProfilerActivity.CUDA == torch_npu.profiler.ProfilerActivity.NPU"
    assert job.evaluate(rebound)
    job.finish()


@pytest.mark.full
def test_training_on_the_cpu_opens_no_npu_and_a_later_one_is_noticed(site):
    stack = Stack(site)
    job = stack.start("\n    from torch_npu.contrib import transfer_to_npu" + TRAINING_LOOP)
    job.run(70)
    assert job.evaluate("torch.npu.is_initialized()")  # By the optimizer.
    (rank,) = site.capture(job, "--iterations", 1, run=2)
    traces.assert_iterations(rank["path"], [71])
    assert (rank["backend"], stack.take_names(job.pid)) == ("torch", ["aclInit"])
    job.evaluate("globals().update(zip(['model', 'optimizer'], make_model('npu')))")
    job.run(1)
    (rank,) = site.capture(job, "--iterations", 1, run=2)
    assert rank["backend"] == "torch_npu" and ascend.device_tasks(rank["path"])


def test_a_thread_without_a_device_never_opens_one(site):
    source = """
        import concurrent.futures, time
        worker = concurrent.futures.ThreadPoolExecutor(1)
        worker.submit(torch.npu.set_device, 3).result()
        for i in iterations():
            time.sleep(0.01)
    """
    stack = Stack(site)
    job = stack.start(source)
    job.run_freely()
    (rank,) = site.json("nputrace", "--duration-ms", 50, "--wait", code=1)["ranks"]
    assert "the job uses NPU 3 on another thread" in rank["error"]
    assert {call.get("device", 3) for call in stack.take_calls(job.pid)} == {3}
    job.evaluate("torch.npu.set_device(3)")
    (rank,) = site.json("nputrace", "--duration-ms", 50, "--wait")["ranks"]
    assert "the job was idle: it ran no operator and no task" in rank["warnings"]


@pytest.mark.full
def test_an_update_that_torch_npus_scaler_skips_is_a_step(site):
    source = """
        model, optimizer = make_model("npu")
        scaler = torch.npu.amp.GradScaler()
        scaler.unscale_ = lambda _: None
        for i in iterations():
            backward(model, i)
            scaler.scale(torch.ones(1, device="npu"))
            # The fake's kernels find no overflow by themselves.
            found = {"npu": torch.tensor([float(i % 2)])}
            scaler._per_optimizer_states[id(optimizer)]["found_inf_per_device"] = found
            scaler.step(optimizer)
            scaler._per_optimizer_states.clear()
    """
    job = Stack(site).start(source)
    (rank,) = site.capture(job, "--start-step", 3, "--iterations", 3, run=8)
    ascend.assert_iterations(rank["path"], [3, 4, 5])
    raw = Path(rank["path"], "FRAMEWORK", "torch.op_range").read_bytes()
    assert raw.count(b"Optimizer.step#") == 1 and site.processes(1)[0]["step"] == 8


def test_limits_and_graph_capture(site):
    stack = Stack(site)
    source = """
        matrix = torch.ones(2, 2, device="npu")
        __import__("npushim").step()
        for i in iterations():
            matrix.mul_(2)
            __import__("npushim").step()
    """
    job = stack.start(source)
    stack.set_fault(job, "capturing a graph")
    site.ctl("nputrace", "--iterations", 10**6, "--storage-limit", "1MB")
    job.run(3)
    assert "aclprofStart" not in stack.take_names(job.pid)
    stack.set_fault(job, "much data")
    job.run(3)
    eventually(lambda: job.run(1) and site.json("captures")["captures"][0]["state"] == "partial")
    assert "--storage-limit of 1 MB" in site.json("wait", code=3)["ranks"][0]["error"]


DAEMONIC_WORKER = """
    import multiprocessing
    def train():
        os.chdir("/proc")
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # As CPU_AFFINITY_CONF=2 does.
        model, optimizer = make_model("npu")
        for i in iterations():
            backward(model, i)
            optimizer.step()
    worker = multiprocessing.get_context("fork").Process(target=train, daemon=True)
    worker.start()
    worker.join()
"""


@pytest.mark.full
def test_parsing_runs_apart_from_the_job_and_may_be_killed_or_outlive_it(site):
    gate = site.folder / "gate"
    os.mkfifo(gate)
    job = Stack(site).start(DAEMONIC_WORKER, env={"MSPROF_GATE": str(gate), "RANK": "5"})
    flags = ["--iterations", 1, "--analyse", "--rank-list", 5, "--log-file", site.folder / "out"]
    (rank,) = site.capture(job, *flags, "--async-mode", run=2)
    assert (rank["state"], rank["parsing"]) == ("finishing", True)
    with gate.open("w"):
        tasks = Path(f"/proc/{job.pids[0]}/task")
        (parser,) = [
            int(pid) for path in tasks.glob("*/children") for pid in path.read_text().split()
        ]
        assert os.getpriority(os.PRIO_PROCESS, parser) == 19
        assert len(os.sched_getaffinity(job.pids[0])) == 1
        assert os.sched_getaffinity(parser) == os.sched_getaffinity(0)
        assert b"NPUD_ENABLE=0" in Path(f"/proc/{parser}/environ").read_bytes()
        os.kill(parser, signal.SIGKILL)
        killed = site.await_rank(lambda rank: rank["state"] != "finishing")
    assert (
        killed["state"] == "partial"
        and "killed by signal 9; the raw data is kept" in killed["error"]
    )

    job_env = job.evaluate("dict(os.environ)")
    site.ctl("nputrace", *flags)
    job.run(2)
    job.finish()
    site.processes(0)
    gate.write_text("")
    assert site.json("wait")["state"] == "done"

    del job_env["MSPROF_GATE"]
    subprocess.run(
        [job.popen.args[0], "-m", "npushim.parse", killed["path"]], env=job_env, check=True
    )
    traces.assert_iterations(Path(killed["path"], "ASCEND_PROFILER_OUTPUT", "trace_view.json"), [1])


@pytest.mark.ascend
def test_on_a_real_npu(site):
    probe = [sys.executable, "-c", "import torch, torch_npu; assert torch.npu.is_available()"]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        pytest.skip("needs an Ascend NPU, with CANN and torch_npu")
    source = "\n    import torch_npu" + TRAINING_LOOP.replace("make_model()", "make_model('npu')")
    job = site.start_job(source, env={"NPUD_ENABLE": None, "MSMONITOR_USE_DAEMON": "1"})
    flags = ["--start-step", 10, "--iterations", 2, "--profiler-level", "Level1", "--analyse"]
    (rank,) = site.capture(job, *flags, run=13)
    assert (rank["backend"], rank["warnings"]) == ("torch_npu", [])
    results = Path(rank["path"], "ASCEND_PROFILER_OUTPUT")
    traces.assert_iterations(results / "trace_view.json", [10, 11])
    assert len((results / "kernel_details.csv").read_text().splitlines()) > 2
    job.finish()
