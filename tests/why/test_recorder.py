"""The recorder inside a job: what it reads, and what it leaves alone."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import npushim
from harness import ROOT, eventually
from packages import bare_python

PRELUDE = "import gc, os, sys, time, npushim\nfrom leash import iterations\nnpushim.init()"
# Lines run backwards in a loop, and the tables encode a long jump in several entries.
TANGLED_JOB = (
    """
import traceback
def 读取(callback):
    for number in (1, 2):
        if number == 2:
            yield callback()
        pass"""
    + "\n" * 300
    + """
        yield [
            number
            for _ in range(1)
        ]
def rest():
    global expected
    expected = traceback.extract_stack(); print("resting", flush=True); time.sleep(600)
class Layer:
    def __call__(self):
        return list(map(lambda each: each, 读取(rest)))
def report():
    return [f"{each.name} ({each.filename}:{each.lineno})" for each in expected[::-1]]
import threading
threading.Thread(target=lambda: [i for i in iterations()], daemon=True).start()
Layer()()
"""
)


def python_of(version):
    return (
        sys.executable if version == "this" else bare_python(version) or pytest.skip("needs conda")
    )


def assert_samples_are_pythons_own(site, python, packages):
    folder = site.folder / "库 😀"
    shutil.copytree(Path(packages, "npushim"), folder / "npushim")
    shutil.copy(Path(packages, "_npushim_boot.py"), folder)
    (folder / "train.py").write_text(PRELUDE + TANGLED_JOB)
    job = site.launch([*python, folder / "train.py"])
    job.expect("resting")
    site.processes(1)
    (profile,) = site.json("stacks", "--duration", "300ms")["profiles"]
    sampled = max(profile["stacks"], key=lambda stack: stack["seconds"])["frames"]
    assert sampled == job.evaluate("report()")
    assert sampled[1].startswith("读取 (")
    assert "It is at step 0" in site.json("why")["jobs"][0]["headline"]


@pytest.mark.parametrize(
    "version",
    ["this", *(pytest.param(f"3.{minor}", marks=pytest.mark.full) for minor in range(8, 16))],
)
def test_sampled_stacks_are_the_ones_that_python_gives(site, version):
    assert_samples_are_pythons_own(site, [python_of(version)], Path(npushim.__file__).parents[1])


def test_the_sampler_survives_churn_and_the_interpreters_exit(site):
    job = site.spawn([sys.executable, ROOT / "tests/jobs/frame_churn.py", 20_000])
    assert job.wait() == 0 and job.output.startswith("survived"), job.output


def thread_names(pid):
    return {path.read_text().strip() for path in Path(f"/proc/{pid}/task").glob("*/comm")}


def test_npud_record_0_leaves_no_thread_and_why_says_so(site):
    source = "for i in iterations():\n    npushim.step()"
    job = site.start_job(source, prelude=PRELUDE, env={"NPUD_RECORD": " Off"})
    job.run(50)
    assert "npushim-record" not in thread_names(job.pid) and job.evaluate("gc.callbacks") == []
    (answer,) = site.json("why")["jobs"]
    assert answer["state"] != "healthy" and "NPUD_RECORD=0" in answer["headline"]
    recorded = site.start_job(source, prelude=PRELUDE, listed=2)
    eventually(lambda: "npushim-record" in thread_names(recorded.pid), "the recorder's thread")


SECCOMP = """
    import ctypes, platform, struct
    def forbid(verdicts):
        code = [(0x20, 0, 0, 0)]
        for number, verdict in verdicts:
            code += [(0x15, 0, 1, number), (6, 0, 0, verdict)]
        code.append((6, 0, 0, 0x7FFF0000))
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
        libc = ctypes.CDLL(None)
        assert libc.prctl(38, 1, 0, 0, 0) == 0
        assert libc.prctl(22, 2, struct.pack("HP", len(code), ctypes.addressof(program)), 0, 0) == 0
    VM_READ, PREAD = (310, 17) if platform.machine() == "x86_64" else (270, 67)
    KILL, REFUSE = 0x80000000, 0x50001
    import os, time, npushim
    from leash import iterations
    forbid([(VM_READ, KILL)] + [(PREAD, REFUSE)] * int(os.environ["REFUSE"]))
    npushim.init()
    def nap():
        time.sleep(0.02)
    for i in iterations():
        nap()
        npushim.step()
"""


@pytest.mark.parametrize("refuses_all", [0, 1])
def test_a_seccomp_filter_never_kills_the_job(site, refuses_all):
    job = site.start_job(SECCOMP, prelude="", env={"REFUSE": str(refuses_all)})
    job.run(25)
    (answer,) = site.json("why")["jobs"]
    assert ("counters, but no stacks" in answer["headline"]) == bool(refuses_all)
    assert ("nap (" in str(answer["notes"])) != bool(refuses_all)
    # The job's own memory is read through a file here, which a child must not keep.
    names = "[os.path.realpath(f'/proc/self/fd/{fd}') for fd in os.listdir('/proc/self/fd')]"
    in_child = f"os.fork() or os._exit(any(name.endswith('/mem') for name in {names}))"
    assert job.evaluate(f"os.waitpid({in_child}, 0)[1]") == 0
    job.finish()


def test_a_forked_child_keeps_none_of_the_recorders_files(site):
    source = """
        def files_of_a_child():
            reader, writer = os.pipe()
            if os.fork() == 0:
                names = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
                os.write(writer, (str(names) + open("/proc/self/maps").read()[-60000:]).encode())
                os._exit(0)
            os.wait()
            return os.read(reader, 1 << 16).decode()
        for i in iterations():
            npushim.step()
    """
    job = site.start_job(source, prelude=PRELUDE)
    folder = Path(f"/proc/{job.pid}/fd")
    eventually(lambda: any("/io" in os.path.realpath(fd) for fd in folder.iterdir()), "its files")
    inherited = job.evaluate("files_of_a_child()")
    assert "npushim-record" not in inherited and "/schedstat" not in inherited


@pytest.mark.full
def test_losses_are_bit_identical_with_the_recorder(site):
    source = """
        model, optimizer = make_model()
        losses = []
        for i in iterations():
            losses.append(backward(model, i).hex())
            optimizer.step()
    """
    jobs = [site.start_job(source, listed=0, env={"NPUD_ENABLE": on}) for on in "01"]
    for job in jobs:
        job.run(2000)
    assert "npushim-record" in thread_names(jobs[1].pid) - thread_names(jobs[0].pid)
    assert jobs[0].evaluate("losses") == jobs[1].evaluate("losses")
