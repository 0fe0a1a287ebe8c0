"""What goes wrong below torch_npu, and captures that end at odd moments."""

import fcntl
import random
import shutil
import socket
from pathlib import Path

import pytest
from jobs.shim_wire import decode, encode

import ascend
from ascend import LOOP, USUAL, VERSIONS, Stack
from harness import PATIENCE_S

BREAK = """
    import torch_npu.profiler.profiler_interface as interface

    def break_once(name):
        original = getattr(interface, name)
        def fail(*_):
            setattr(interface, name, original)
            raise RuntimeError("injected fault in " + name)
        setattr(interface, name, fail)
"""
OWN_PROFILER = """
    api = torch_npu.profiler

    def profile_by_itself(folder):
        handler = api.tensorboard_trace_handler(folder, analyse_flag=False)
        with api.profile(on_trace_ready=handler):
            backward(model, 0)
"""


@pytest.fixture(params=VERSIONS)
def stack(site, request):
    return Stack(site, request.param)


def assert_next_capture_is_right(site, job):
    (rank,) = site.capture(job, "--iterations", 1, run=2)
    ascend.assert_iterations(rank["path"], [rank["start_step"]])
    assert ascend.device_tasks(rank["path"]) and rank["warnings"] == []


def test_each_hidden_failure_is_reported_and_the_next_capture_works(site, stack):
    job = stack.start(BREAK + OWN_PROFILER + LOOP, env={"PATH": "/usr/bin:/bin"})
    faults = {
        f"break_once('_{name}_profiler')": f"injected fault in _{name}_profiler"
        for name in ("init", "start", "stop", "finalize")
    }
    faults["os.environ.update(FAKE_CANN_FAULT='start')"] = "CANN wrote no NPU data"
    faults["os.environ.update(FAKE_CANN_FAULT='synchronize')"] = "error code is 507015"
    for fault, error in faults.items():
        job.evaluate(fault)
        (rank,) = site.capture(job, "--iterations", 2, run=4, code=1)
        assert (rank["state"], rank["steps_captured"]) == ("failed", 0) and error in rank["error"]
        stack.set_fault(job, "")
        assert_next_capture_is_right(site, job)

    stack.set_fault(job, "synchronize")
    site.capture(job, "--iterations", 1, run=2, code=1)
    stack.set_fault(job, "")
    job.evaluate("profile_by_itself('own')")
    assert ascend.device_tasks(*site.folder.glob("own/*"))

    (rank,) = site.capture(job, "--iterations", 1, "--analyse", run=2, code=1)
    assert rank["state"] == "failed" and "msprof is not on the job's PATH" in rank["error"]
    assert any(Path(rank["path"]).glob("PROF_*"))

    (site.folder / "file").touch()
    for path in ("file", "/proc/none", "a&b", "it's"):
        site.ctl("nputrace", "--iterations", 1, "--log-file", path, code=1)
    (odd,) = site.json("nputrace", "--iterations", 1, "--log-file", "a=b", code=None)["ranks"]
    job.run(2)
    if stack.version == USUAL:
        assert "/a=b/" in site.json("wait")["ranks"][0]["path"]
    else:
        assert "accepts only letters" in odd["error"]

    job.evaluate("os.environ.update(PROFILING_MODE='false')")
    (rank,) = site.capture(job, "--iterations", 1, run=2, code=1)
    assert rank["state"] == "failed" and "PROFILING_MODE is set" in rank["error"]
    job.evaluate("os.environ.pop('PROFILING_MODE')")

    site.ctl("nputrace", "--iterations", 5)
    job.run(3)
    job.finish()
    assert "the job exited, after 2 of 5 steps" in site.json("wait", code=3)["ranks"][0]["error"]
    assert not [*site.folder.glob("profiler_info*"), *site.folder.glob("export_only*")]


@pytest.mark.full
def test_done_needs_device_data_unless_the_npu_was_idle(site, stack):
    source = """
        device = "npu"
        models = {name: make_model(name) for name in ("npu", "cpu")}
        optimizer = models["cpu"][1]
        for i in iterations():
            backward(models[device][0], i)
            optimizer.step()
    """
    job = stack.start(source)

    def capture(*flags, code):
        return site.capture(job, "--iterations", 1, *flags, run=2, code=code)[0]

    with open(stack.state / "channel0", "w") as channel:
        fcntl.flock(channel, fcntl.LOCK_EX)
        rank = capture("--analyse", code=3)
        assert rank["state"] == "partial" and "another process is probably" in rank["error"]
        ascend.assert_iterations(rank["path"], [rank["start_step"]])
        assert "recorded none of the NPU's tasks" in capture("--activities", "NPU", code=1)["error"]
        capture("--profiler-level", "Level_none", "--msprof-tx", code=0)
    site.env.update(stack.env)
    parsed = site.json("parse", rank["path"], "--python", stack.python, code=1)["captures"]
    assert "has only host data" in parsed[0]["error"]

    job.evaluate("os.environ.update(MSPROF_FAULT='no tasks')")
    for kind in ("Text", "Db"):
        rank = capture("--analyse", "--export-type", kind, code=1)
        assert "the NPU's tasks are in the raw data, but not in" in rank["error"]

    job.evaluate("globals().update(device='cpu')")
    assert capture("--analyse", code=0)["warnings"] == [
        "the NPU was idle: the job gave it no task during the capture"
    ]
    stack.set_fault(job, "only metadata")  # Nothing shows that it was idle.
    assert capture(code=3)["state"] == "partial"


@pytest.mark.full
def test_markers_without_their_library_are_one_warning(site, stack):
    libraries = site.folder / "lib64"
    shutil.copytree(stack.home / "lib64", libraries, symlinks=True)
    (libraries / "libms_tools_ext.so").unlink()
    source = LOOP.replace("optimizer.step()", "optimizer.step(); torch.npu.mstx().mark('own')")
    job = stack.start(source, env={"LD_LIBRARY_PATH": str(libraries)})
    job.run(1)
    (rank,) = site.capture(job, "--iterations", 2, "--msprof-tx", run=3)
    (warning,) = rank["warnings"]
    assert warning.startswith("--msprof-tx is ignored: the job cannot load libms_tools_ext.so")
    job.finish()
    assert "ms_tools_ext" not in job.output and "ERROR" not in job.output


# The CANN switch that tells each level.
LEVELS = {"Level0": 0x800, "Level1": 0x2, "Level2": 0x100}


@pytest.mark.full
@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.full) for n in (2, 3))])
def test_random_endings_leave_the_profiler_ready_for_the_next(site, stack, seed):
    generator = random.Random(seed)
    job = stack.start(OWN_PROFILER + LOOP)
    job.run(1)
    kept = set()

    def check_own_profiler(name):
        job.evaluate(f"profile_by_itself({name!r})")
        (theirs,) = site.folder.glob(f"{name}/*")
        assert ascend.device_tasks(theirs)
        assert [name for *_, name in ascend.framework_ranges(theirs)] == ["iteration-0"]

    endings = ["cancel", "timeout", "own profiler", "complete"] * 6
    for number, ending in enumerate(generator.sample(endings, len(endings))):
        warmup, level = generator.choice([0, 2, 2, 3]), generator.choice(list(LEVELS))
        flags = ["--iterations", 2, "--warmup", warmup, "--profiler-level", level]
        flags += ["--timeout", 0.3] * (ending == "timeout")
        stack.take_calls(job.pid)
        armed = site.json("nputrace", *flags, code=None)
        # From armed, through each step of the warm-up, to the middle of the recording.
        job.run(warmup + 3 if ending == "complete" else generator.randint(0, warmup + 2))
        if ending == "cancel":
            site.ctl("cancel", armed["id"], code=None)
        if ending == "timeout":
            site.await_rank(lambda rank: rank["stuck"] or rank["error"])
        if ending == "own profiler":
            check_own_profiler(f"during{number}")
        job.run(0 if ending == "complete" else warmup + 3)
        rank = site.await_rank(lambda rank: rank["state"] not in ("armed", "running", "finishing"))
        if rank["path"]:
            kept.add(Path(rank["path"]))
        assert rank["state"] == "done" or ending != "complete", rank
        if rank["state"] == "done":
            ascend.assert_iterations(rank["path"], [rank["start_step"], rank["start_step"] + 1])
            calls = stack.take_calls(job.pid)
            switches = [call["switches"] for call in calls if call["call"] == "aclprofStart"][-1]
            assert [name for name, bit in LEVELS.items() if switches & bit][-1] == level
            assert len(list(Path(rank["path"]).glob("PROF_*"))) == 1
        if generator.random() < 0.3:
            check_own_profiler(f"after{number}")
    assert_next_capture_is_right(site, job)
    assert len(set(site.folder.glob("profiling_result/*")) - kept) == 1
    job.finish()


def test_a_new_agreement_during_the_warm_up_begins_afresh(bare_site):
    """The test plays the daemon, since only a race makes a real one move a rank that has begun."""
    site = bare_site
    site.runtime_dir.mkdir(0o755)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(site.runtime_dir / "jobs.sock"))
        listener.listen()
        listener.settimeout(PATIENCE_S)
        job = Stack(site).start(listed=0)
        shim = listener.accept()[0]
    shim.settimeout(PATIENCE_S)

    def ask(order, until):
        if order:
            shim.send(encode(*order))
        while True:
            message = decode(shim.recv(65536))
            assert message.get("state") not in ("failed", "refused"), message
            if until.items() <= message.items():
                return message

    options = {"iterations": 2, "warmup": 2, "max_duration_s": 300, "log_file": "out"}
    fields = [word for name, value in options.items() for word in (f"option.{name}", value)]
    ask(["arm", "capture", "x", "pid", job.pid, "hold", 1, *fields], {"held": "1"})
    ask(["release", "capture", "x", "start_step", 3, "round", 1], {"round": "1"})
    job.run_until(1)
    ask(["release", "capture", "x", "start_step", 8, "round", 2], {"round": "2"})
    job.run_until(11)
    path = ask(None, {"state": "done"})["path"]
    shim.close()
    ascend.assert_iterations(path, [8, 9])
    assert ascend.device_tasks(path) and list(site.folder.glob("out/*")) == [Path(path)]


STEP_SOURCES = {
    "optimizer": "optimizer.step()",
    "explicit": "__import__('npushim').step()",
    "named": "finish()",
}


def start_on_npu(stack, source, device, listed, **options):
    text = f"""
        def finish(): pass
        model, optimizer = make_model("cpu")
        for i in iterations():
            if i == 1:  # After the first step.
                torch.npu.set_device({device})
                model, optimizer = make_model("npu")
            backward(model, i)
            {STEP_SOURCES[source]}
    """
    env = {"NPUD_STEP_FN": "__main__:finish" * (source == "named"), **options.pop("env", {})}
    job = stack.start(text, env=env, listed=listed, **options)
    job.run(2)
    return job


def refusals(site):
    """Of a capture on all processes, by pid."""
    capture = site.json("nputrace", "--iterations", 1, code=None)
    site.ctl("cancel", capture["id"], code=None)
    return {rank["pid"]: rank["error"] for rank in capture["ranks"] if rank["state"] != "armed"}


@pytest.mark.full
def test_one_capture_for_each_npu_with_every_step_source(site):
    stack = Stack(site)
    jobs = [
        start_on_npu(stack, "explicit", 2, 1),
        start_on_npu(stack, "named", 1, 2, env={"ASCEND_RT_VISIBLE_DEVICES": "1, 2"}),
        start_on_npu(stack, "optimizer", 1, 3),
    ]
    ((refused, error),) = refusals(site).items()
    (holder,) = {jobs[0].pid, jobs[1].pid} - {refused}
    assert f"the device allows only one capture at a time, and pid {holder} " in error


@pytest.mark.full
def test_one_capture_for_each_npu_between_containers(site, root):
    def container(*devices):
        nodes = "".join(f"mknod /dev/davinci{n} c 236 {n}; " for n in devices)
        basics = "mknod /dev/null c 1 3; mknod /dev/urandom c 1 9; mkdir /dev/shm"
        script = f'mount -t tmpfs tmpfs /dev; {nodes}{basics}; exec "$@"'
        return ["unshare", "-m", "sh", "-ec", script, "-"]

    stack = Stack(site)
    jobs = [
        start_on_npu(stack, "optimizer", 0, 1, wrapper=container(5)),
        start_on_npu(stack, "optimizer", 1, 2, wrapper=container(4, 5)),
        start_on_npu(stack, "optimizer", 0, 3, wrapper=container(6)),
    ]
    ((refused, error),) = refusals(site).items()
    (holder,) = {jobs[0].pid, jobs[1].pid} - {refused}
    assert f"pid {holder} " in error
