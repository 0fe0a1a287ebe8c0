"""npuctl stacks, on jobs that hang, run, stop and exit."""

import os
import re
import signal
import sys

import pytest

from harness import eventually
from packages import folder_with
from two_hosts import on_all, start_gloo_ranks, start_two_hosts

PLAIN_PRELUDE = "import os, threading, npushim\nfrom leash import iterations\nnpushim.init()"
PLAIN_LOOP = """
    for i in iterations():
        npushim.step()
"""


def holder_of_the_gil(site):
    threads = site.json("stacks", code=None)["groups"][0]["threads"]
    return next((thread for thread in threads if "holds the GIL" in thread["name"]), None)


def test_stacks_single_out_the_rank_that_blocks_before_an_all_reduce(bare_site):
    source = """
        import threading
        def load_batch():
            threading.Event().wait()
        model, optimizer = make_model()
        for i in iterations():
            if i == 3 and os.environ["RANK"] == "2":
                load_batch()
            torch.distributed.all_reduce(torch.ones(1))
            optimizer.step()
    """
    hosts, cluster = start_two_hosts(bare_site)
    on_all(start_gloo_ranks(hosts, source), lambda job: job.run_freely())

    def hung():
        groups = bare_site.json(*cluster, "stacks", code=None)["groups"]
        steps = [rank["step"] for group in groups for rank in group["ranks"]]
        return steps == [3] * 4 and len(groups) == 2 and "load_batch" in str(groups) and groups

    odd, others = eventually(hung, "the job to hang")
    assert [[rank["rank"] for rank in group["ranks"]] for group in (odd, others)] == [
        [2],
        [0, 1, 3],
    ]
    assert any(frame.startswith("load_batch (") for frame in odd["threads"][0]["frames"])
    assert others["threads"][0]["frames"][0].startswith("all_reduce (")
    text = bare_site.ctl(*cluster, "stacks").stdout
    assert text.startswith("Rank 2 of ") and "\nRanks 0-1,3 of " in text


def test_a_held_gil_and_a_stopped_process_are_told_apart(site):
    job = site.start_job(PLAIN_LOOP, prelude=PLAIN_PRELUDE)
    job.run(2)
    os.mkfifo(site.folder / "gate")
    job.send("eval", "__import__('ctypes').PyDLL(None).open(b'gate', 0)")

    def error():
        return site.json("stacks", code=None)["groups"][0]["error"] or ""

    shown = eventually(lambda: holder_of_the_gil(site), "the call that keeps the GIL")
    assert shown["frames"][0] == "<module> (<string>:1)" and shown["frames"][1].startswith(
        "may_run ("
    )
    job.signal(signal.SIGSTOP)
    eventually(lambda: "check whether it is stopped" in error(), "the process to stop")
    assert "No stack: the process does not answer" in site.ctl("stacks", code=1).stdout
    job.signal(signal.SIGCONT)
    (site.folder / "gate").write_text("")
    assert error() == ""
    job.finish()


def test_the_stepping_thread_is_first_and_large_stacks_are_cut(site):
    source = """
        def deep(n):
            return deep(n - 1) if n else (arrived.release(), threading.Event().wait())
        def train():
            for i in iterations():
                npushim.step()
        arrived = threading.Semaphore(0)
        for n in range(30):
            threading.Thread(target=deep, args=(150,), name="\\x1b[2J\\ud800", daemon=True).start()
            arrived.acquire()
        threading.Thread(target=train, name="trainer").start()
    """
    job = site.start_job(source, prelude=PLAIN_PRELUDE)
    job.run(2)
    (group,) = site.json("stacks")["groups"]
    assert [thread["name"] for thread in group["threads"]] == ["trainer"]
    threads = site.json("stacks", "--threads")["groups"][0]["threads"]
    assert [thread["name"] for thread in threads[:2]] == ["trainer", "MainThread"]
    assert threads[2]["frames"][100:] == ["(more frames are not shown)"]
    assert threads[-1]["name"] == "(the output is too large, so the rest is not shown)"
    assert "\x1b" not in site.ctl("stacks", "--threads").stdout
    assert job.evaluate("[__import__('gc').isenabled(), threading.active_count()]") == [True, 32]
    job.finish()


def test_a_job_exits_cleanly_while_a_request_waits_for_the_gil(site):
    source = """
        import ctypes, sys
        for i in iterations():
            npushim.step()
        sys.setswitchinterval(100)
        ctypes.PyDLL(None).open(b"gate", 0)
        sys.exit(7)
    """
    os.mkfifo(site.folder / "gate")
    job = site.start_job(source, prelude=PLAIN_PRELUDE)
    job.send("quit")
    eventually(lambda: holder_of_the_gil(site), "the GIL's holder")
    (site.folder / "gate").write_text("")
    assert (job.wait(), job.output) == (7, "")


def test_the_jobs_finalizers_stay_on_its_own_thread(site):
    source = """
        import gc
        threads = set()
        class Garbage:
            def __del__(self):
                threads.add(threading.get_ident())
        gc.set_threshold(1)
        for i in iterations():
            cycle = Garbage()
            cycle.itself = cycle
            npushim.step()
    """
    job = site.start_job(source, prelude=PLAIN_PRELUDE)
    job.run_freely()
    for _ in range(40):
        site.ctl("stacks")
    assert job.evaluate("[len(threads), gc.isenabled()]") == [1, True]


@pytest.mark.parametrize(
    "method",
    [
        "fork",
        pytest.param("spawn", marks=pytest.mark.full),
        pytest.param("forkserver", marks=pytest.mark.full),
    ],
)
def test_a_rank_that_waits_for_its_loader_shows_the_workers(site, method):
    source = f"""
        import threading
        class Shards(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                threading.Event().wait()
        if __name__ == "__main__":
            import npushim
            npushim.init()
            del os.environ["NPUD_ENABLE"]
            may_run(0)
            next(iter(torch.utils.data.DataLoader(Shards(), num_workers=1, multiprocessing_context="{method}")))
    """
    site.start_job(source).run_freely()
    waits = r"\n +wait .*\n +__getitem__ \(\S+/train"
    eventually(lambda: re.search(waits, site.ctl("stacks").stdout), "the worker's stack")
    (worker,) = site.json("stacks")["groups"][0]["workers"]
    assert re.fullmatch(r"child process \d+", worker["name"])
    assert worker["frames"][2].startswith("__getitem__ (")


def test_duration_gives_a_profile_and_folded_stacks(site):
    source = """
        import time
        def before():
            time.sleep(0.02)
        def during():
            time.sleep(0.02)
        work = before
        for i in iterations():
            work()
            npushim.step()
    """
    job = site.start_job(source, prelude=PLAIN_PRELUDE)
    job.run(10)
    job.evaluate("globals().update(work=during)")
    job.run(3)
    job.run_freely()
    (profile,) = site.json("stacks", "--duration", "700ms")["profiles"]
    functions = {stack["frames"][0].split()[0] for stack in profile["stacks"]}
    assert "during" in functions and "before" not in functions
    folded = site.ctl("stacks", "--duration", "700ms", "--folded").stdout
    assert re.search(r"(?m)^rank 0;<module> \(\S+:\d+\);during \(\S+:9\) \d+$", folded)
    assert "needs --duration" in site.ctl("stacks", "--folded", code=2).stderr
    assert "at most 2m" in site.ctl("stacks", "--duration", "1h", code=2).stderr


@pytest.mark.full
def test_py_spy_reads_a_process_without_the_shim(site, root):
    source = "import time\ndef nap():\n    print('asleep', flush=True); time.sleep(600)\nnap()"
    child = site.spawn([sys.executable, "-c", source])
    child.expect("asleep")
    site.env["PATH"] = "/nonexistent"
    assert "has no shim" in site.ctl("stacks", "--pids", child.pid, code=1).stderr
    site.env["PATH"] = folder_with("py-spy") + "/bin"
    (group,) = site.json("stacks", "--pids", child.pid)["groups"]
    assert group["threads"][0]["frames"] == ["nap (<string>:3)", "<module> (<string>:4)"]
