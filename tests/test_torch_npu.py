"""The torch_npu backend, on the wheels' real Python layer over a stand-in for the native part."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import traces
from harness import ROOT, TRAINING_LOOP, eventually
from packages import torch_npu_source

STAND_INS = ROOT / "tests" / "stand_ins"
NEWEST, YEAR_OLDER, BEFORE_MSMONITOR = "2.14.0", "2.6.0", "2.5.1"
PRELUDE = "from torch_job import *\nimport torch_npu\nfrom torch_npu.fake_native import calls, faults, state"
NPU_LOOP = "\n    torch.npu._lazy_init()" + TRAINING_LOOP

DEFAULTS = {
    "activities": ["CPU", "NPU"],
    "trace_level": "Level0",
    "metrics": "ACL_AICORE_NONE",
    **dict.fromkeys(
        ["record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules"], False
    ),
    **dict.fromkeys(
        ["l2_cache", "record_op_args", "msprof_tx", "op_attr", "sys_io", "sys_interconnection"],
        False,
    ),
    **{name: [] for name in ("host_sys", "mstx_domain_include", "mstx_domain_exclude")},
}
METRICS = {
    "PipeUtilization": "PIPE_UTILIZATION",
    "ArithmeticUtilization": "ARITHMETIC_UTILIZATION",
    "Memory": "MEMORY_BANDWIDTH",
    "MemoryL0": "L0B_AND_WIDTH",
    "ResourceConflictRatio": "RESOURCE_CONFLICT_RATIO",
    "MemoryUB": "MEMORY_UB",
    "L2Cache": "L2_CACHE",
    "MemoryAccess": "MEMORY_ACCESS",
    "AiCoreNone": "NONE",
}
SWITCHES = [
    name
    for name, value in DEFAULTS.items()
    if value is False and name not in ("record_op_args", "op_attr")
]
# The flags; what they change at the native layer; the start of each warning.
MAPPINGS = [
    ("", {}, []),
    *((f"--{name.replace('_', '-')}", {name: True}, []) for name in SWITCHES),
    *(
        (
            f"--profiler-level Level1 --aic-metrics {name}",
            {"trace_level": "Level1", "metrics": f"ACL_AICORE_{value}"},
            [],
        )
        for name, value in METRICS.items()
    ),
    (
        "--profiler-level level2",
        {"trace_level": "Level2", "metrics": "ACL_AICORE_PIPE_UTILIZATION"},
        [],
    ),
    ("--activities NPU", {"activities": ["NPU"]}, []),
    ("--op-attr --export-type Db", {"op_attr": True}, []),
    ("--host-sys cpu,MEM,network", {"host_sys": ["cpu", "mem", "network"]}, []),
    (
        "--msprof-tx --mstx-domain-include a,b",
        {"msprof_tx": True, "mstx_domain_include": ["a", "b"]},
        [],
    ),
    ("--msprof-tx --mstx-domain-exclude c", {"msprof_tx": True, "mstx_domain_exclude": ["c"]}, []),
    (
        "--profiler-level Level_none --msprof-tx",
        {"trace_level": "Level_none", "msprof_tx": True},
        [],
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
        {"msprof_tx": True, "mstx_domain_include": ["a"]},
        ["the profiler changed --mstx-domain-exclude from b to nothing"],
    ),
    (
        "--activities CPU --l2-cache",
        {"activities": ["CPU"], "l2_cache": True},
        ["--l2-cache: no effect"],
    ),
    (
        "--activities NPU --gc-detect-threshold 1",
        {"activities": ["NPU"]},
        ["--gc-detect-threshold: no effect"],
    ),
]


@pytest.fixture(params=[NEWEST, YEAR_OLDER])
def version(request):
    return request.param


def environment(version=NEWEST, cann=True, plugin=False):
    path = [STAND_INS, *[STAND_INS / "ipc_monitor"] * plugin]
    tools = [*[STAND_INS / "cann/tools/profiler/bin"] * cann, os.environ["PATH"]]
    return {
        "TORCH_NPU_SOURCE": torch_npu_source(version),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PATH": os.pathsep.join(map(str, tools)),
    }


def start(site, version, source=NPU_LOOP, cann=True, plugin=False, env=(), **options):
    env = {**environment(version, cann, plugin), **dict(env)}
    return site.start_job(source, prelude=PRELUDE, env=env, **options)


def take_calls(job):
    return job.evaluate("[list(calls), calls.clear()][0]")


def settings_at_start(job):
    (call,) = [call for call in take_calls(job) if call["call"] == "start"]
    return {
        k: sorted(v) if isinstance(v, list) else v
        for k, v in call.items()
        if k not in ("call", "path")
    }


def warnings_of(rank):
    return [warning for warning in rank["warnings"] if "runs as root" not in warning]


def info_of(rank):
    (path,) = Path(rank["path"]).glob("profiler_info*.json")
    return json.loads(path.read_text())["config"]


def framework_trace(rank):
    return Path(rank["path"], "FRAMEWORK", "stand_in.json")


def test_every_flag_reaches_the_native_layer_and_resets_are_reported(site, version):
    job = start(site, version)
    assert site.processes(1)[0]["backend"] == "torch_npu"
    for flags, changes, warnings in MAPPINGS:
        if version == YEAR_OLDER and flags.endswith("AiCoreNone"):
            changes = {**changes, "metrics": "ACL_AICORE_PIPE_UTILIZATION"}
            warnings = ["the profiler changed --aic-metrics from AiCoreNone to PipeUtilization"]
        (rank,) = site.capture(job, "--iterations", 1, *flags.split(), run=2)
        assert settings_at_start(job) == {**DEFAULTS, **changes}, flags
        assert len(warnings_of(rank)) == len(warnings), (flags, rank["warnings"])
        assert all(map(str.startswith, warnings_of(rank), warnings)), (flags, rank["warnings"])
    assert any("runs as root" in warning for warning in rank["warnings"]) == (os.geteuid() == 0)

    (rank,) = site.capture(job, "--iterations", 1, "--profiler-level", "Level_none", run=2)
    assert settings_at_start(job)["msprof_tx"] == any(
        "--msprof-tx from off to on" in w for w in rank["warnings"]
    )

    flags = "--iterations 2 --warmup 1 --export-type Db --data-simplification false --gc-detect-threshold 0.5"
    (rank,) = site.capture(job, *flags.split(), run=4)
    config = info_of(rank)["experimental_config"]
    assert (
        config["_export_type"],
        config["_data_simplification"],
        config["_gc_detect_threshold"],
    ) == (["db"], False, 0.5)
    assert {"active": 2, "warmup": 1}.items() <= info_of(rank)["common_config"]["schedule"].items()
    first = rank["start_step"]
    ranges = [
        f"range_{end} ProfilerStep#{step}"
        for step in (first, first + 1)
        for end in ("start", "end")
    ]
    order = [f"{call['call']} {call.get('message', '')}".strip() for call in take_calls(job)]
    assert order == ["init", "warmup", "start", *ranges, "synchronize", "stop", "finalize"]
    traces.assert_iterations(framework_trace(rank), [first, first + 1])
    job.finish()


def test_options_that_an_old_version_lacks_are_warnings(site):
    job = start(site, BEFORE_MSMONITOR)
    flags = "--iterations 1 --sys-io --host-sys cpu --profiler-level Level1 --aic-metrics AiCoreNone --msprof-tx"
    (rank,) = site.capture(job, *flags.split(), run=2)
    assert [warning.split(":")[0] for warning in warnings_of(rank)] == [
        "--host-sys is ignored",
        "--sys-io is ignored",
        "the profiler changed --aic-metrics from AiCoreNone to PipeUtilization",
    ]
    assert settings_at_start(job)["msprof_tx"] is True
    traces.assert_iterations(framework_trace(rank), [1])


DYNO_MANUAL = [
    "nputrace --start-step 10 --iterations 2 --activities CPU,NPU --analyse --data-simplification false",
    "nputrace --start-step -1 --iterations 2 --activities CPU,NPU --analyse --data-simplification false",
    "nputrace --start-step 10 --iterations 2 --activities NPU --analyse --data-simplification true",
    "nputrace --start-step 10 --iterations 2 --activities NPU",
    "--hostname localhost nputrace --start-step 10 --iterations 2 --activities NPU",
]


def test_the_commands_in_dynos_manual(bare_site, version):
    site = bare_site
    site.ctl("certs", "init", "--dir", "certs")
    remote = ["--certs-dir", "certs", "--port", site.start_tcp_daemon("certs")]
    job = start(site, version)
    for command in DYNO_MANUAL:
        job.evaluate("__import__('npushim').set_step(8)")
        site.ctl(*remote, *command.split(), "--log-file", site.folder / "profile_data")
        job.run(5)
        (rank,) = site.json(*remote, "wait")["ranks"]
        activities = ["CPU", "NPU"] if "CPU" in command else ["NPU"]
        first = 9 if "-1" in command else 10
        assert settings_at_start(job) == {**DEFAULTS, "activities": activities}
        assert (rank["start_step"], rank["steps_captured"], warnings_of(rank)) == (first, 2, [])
        assert re.fullmatch(
            rf"{site.folder}/profile_data/.+_{job.pid}_\d{{17}}_ascend_pt", rank["path"]
        )
        timeline = Path(rank["path"], "ASCEND_PROFILER_OUTPUT", "trace_view.json")
        assert timeline.exists() == ("--analyse" in command)
        assert any(Path(rank["path"]).glob("PROF_*/mindstudio_profiler_output")) == (
            "false" in command
        )
        if "CPU" in command:
            assert list(traces.inside_steps(timeline)) == [first, first + 1]
    job.finish()


def test_each_hidden_failure_is_reported_and_the_next_capture_works(site, version):
    job = start(site, version, cann=False)
    for fault, error in {
        **{
            name: f"injected fault in {name}"
            for name in ("init", "start", "range_start", "synchronize", "stop", "finalize")
        },
        "silent_start": "CANN wrote no NPU data",
        "no_npu_data": "CANN wrote no NPU data",
    }.items():
        job.evaluate(f"faults.add({fault!r})")
        (rank,) = site.capture(job, "--iterations", 2, run=4, code=1)
        assert (rank["state"], rank["steps_captured"]) == ("failed", 0) and error in rank["error"]
        assert job.evaluate("[faults.clear(), state['recording']][1]") is None
        (rank,) = site.capture(job, "--iterations", 1, run=2)
        traces.assert_iterations(framework_trace(rank), [rank["start_step"]])

    (rank,) = site.capture(job, "--iterations", 1, "--analyse", run=2, code=1)
    assert rank["state"] == "failed" and "msprof is not on the job's PATH" in rank["error"]
    assert any(Path(rank["path"]).glob("PROF_*"))

    (site.folder / "file").touch()
    for path in ("file", "/proc/none"):
        site.ctl("nputrace", "--iterations", 1, "--log-file", path, code=1)
    (odd,) = site.json("nputrace", "--iterations", 1, "--log-file", "a=b", code=None)["ranks"]
    job.run(2)
    if version == NEWEST:
        assert "/a=b/" in site.json("wait")["ranks"][0]["path"]
    else:
        assert "takes only letters" in odd["error"]

    job.evaluate("os.environ.update(PROFILING_MODE='false')")
    (rank,) = site.capture(job, "--iterations", 1, run=2, code=1)
    assert rank["state"] == "failed" and "PROFILING_MODE is set" in rank["error"]
    job.evaluate("os.environ.pop('PROFILING_MODE')")

    site.ctl("nputrace", "--iterations", 5)
    job.run(3)
    job.finish()
    assert "the job exited, after 2 of 5 steps" in site.json("wait", code=3)["ranks"][0]["error"]
    assert not [*site.folder.glob("profiler_info*"), *site.folder.glob("export_only*")]


def test_the_jobs_own_profiler_and_its_settings_are_left_intact(site, version):
    source = """
    api = torch_npu.profiler
    own = api.profile(on_trace_ready=api.tensorboard_trace_handler("own", analyse_flag=False))
    """
    job = start(site, version, source.rstrip(" ") + NPU_LOOP)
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
    (theirs,) = site.folder.glob("own/*/FRAMEWORK/stand_in.json")
    assert traces.inside_steps(theirs) == {None: ["3"]}

    job.evaluate("torch.npu.set_dump('x')")
    assert "dumping tensors" in site.ctl("nputrace", "--iterations", 1, code=1).stdout
    job.evaluate("torch.npu.finalize_dump()")
    site.capture(job, "--iterations", 1, run=2)


@pytest.mark.parametrize("plugin", [False, True])
def test_with_torch_npus_own_hook_active(site, version, plugin):
    job = start(
        site, version, plugin=plugin, env={"NPUD_ENABLE": None, "MSMONITOR_USE_DAEMON": "1"}
    )
    (rank,) = site.capture(job, "--start-step", 3, "--iterations", 2, run=6)
    traces.assert_iterations(framework_trace(rank), [3, 4])
    assert [(p["step"], p["step_source"]) for p in site.processes(1, "--all")] == [(6, "SGD.step")]
    assert job.evaluate("torch_npu.profiler.dynamic_profile._DynamicProfile().cur_step") == 6
    assert [call["call"] for call in take_calls(job)].count("start") == 1
    if plugin:
        site.ctl("nputrace", "--iterations", 10**6)
        keys = "PROFILE_START_STEP=99\nACTIVITIES_ITERATIONS=1\nPROFILE_ACTIVITIES=CPU\n"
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
        switches = [call["call"] for call in take_calls(job) if call["call"] in ("start", "stop")]
        assert switches == ["start", "stop", "start", "stop"]
    job.finish()


def test_an_explicit_dynamic_profile_step_wins_over_the_optimizer(site, version):
    source = """
        import torch_npu.profiler.dynamic_profile as dp
        torch.npu._lazy_init()
        model, optimizer = make_model()
        for i in iterations():
            backward(model, i)
            optimizer.step()
            optimizer.step()
            dp.step()
    """
    job = start(site, version, source, env={"MSMONITOR_USE_DAEMON": "1"})
    (rank,) = site.capture(job, "--start-step", 3, "--iterations", 2, run=6)
    traces.assert_iterations(framework_trace(rank), [3, 4])
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [
        (6, "torch_npu dynamic_profile.step")
    ]
    job.finish()


def test_a_job_that_uses_no_npu_gets_torch_profiler_and_no_device(site):
    job = start(site, NEWEST, TRAINING_LOOP)
    (rank,) = site.capture(job, "--iterations", 1, run=2)
    assert (rank["backend"], take_calls(job)) == ("torch", [])


def test_limits_and_graph_capture(site):
    job = start(site, NEWEST)
    job.evaluate("faults.add('capturing')")
    site.ctl("nputrace", "--iterations", 10**6, "--storage-limit", "1MB")
    job.run(3)
    assert "start" not in [call["call"] for call in take_calls(job)]
    job.evaluate("[faults.clear(), faults.add('large')]")
    job.run_freely()
    assert "--storage-limit of 1 MB" in site.json("wait", code=3)["ranks"][0]["error"]

    other = start(site, NEWEST, listed=2)
    other.run(1)
    states = [rank["state"] for rank in site.json("nputrace", "--iterations", 1, code=3)["ranks"]]
    assert states.count("refused") == 1  # Both are on device 0.


DAEMONIC_WORKER = """
    import multiprocessing
    def train():
        os.chdir("/proc")
        torch.npu._lazy_init()
        model, optimizer = make_model()
        for i in iterations():
            backward(model, i)
            optimizer.step()
    worker = multiprocessing.get_context("fork").Process(target=train, daemon=True)
    worker.start()
    worker.join()
"""


def test_parsing_runs_apart_from_the_job_and_may_be_killed_or_outlive_it(site):
    gate = site.folder / "gate"
    os.mkfifo(gate)
    job = start(site, NEWEST, DAEMONIC_WORKER, env={"MSPROF_GATE": str(gate), "RANK": "5"})
    flags = ["--iterations", 1, "--analyse", "--rank-list", 5, "--log-file", site.folder / "out"]
    (rank,) = site.capture(job, *flags, "--async-mode", run=2)
    assert (rank["state"], rank["parsing"]) == ("finishing", True)
    with gate.open("w"):
        tasks = Path(f"/proc/{job.pids[0]}/task")
        (parser,) = [
            int(pid) for path in tasks.glob("*/children") for pid in path.read_text().split()
        ]
        assert os.getpriority(os.PRIO_PROCESS, parser) == 19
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
    subprocess.run([sys.executable, "-m", "npushim.parse", killed["path"]], env=job_env, check=True)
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
    assert (rank["backend"], warnings_of(rank)) == ("torch_npu", [])
    results = Path(rank["path"], "ASCEND_PROFILER_OUTPUT")
    traces.assert_iterations(results / "trace_view.json", [10, 11])
    assert len((results / "kernel_details.csv").read_text().splitlines()) > 2
    job.finish()


def test_two_explicit_calls_in_a_loop_count_once(site):
    source = """
        import npushim
        from torch_npu.profiler import dynamic_profile
        for i in iterations():
            dynamic_profile.step()
            npushim.step()
    """
    start(site, NEWEST, source, listed=0).run(5)
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [(5, "npushim.step")]
