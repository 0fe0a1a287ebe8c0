"""A capture ends in time to leave the job its memory, its disk and its latency."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import namespaces
import traces
from ascend import MIDDLE, OLDEST
from cgroup import memory_group
from harness import TRAINING_LOOP, eventually
from packages import python_with_torch_npu

pytestmark = pytest.mark.full

MEGABYTE = 1 << 20
FOREVER = ["--iterations", 10**7]

SMALL_OPERATORS = """
    x = torch.ones(2)
    optimizer = torch.optim.SGD([torch.nn.Parameter(x)], lr=1)
    for i in iterations():
        for _ in range(400):
            x.add(x)
        optimizer.step()
"""


def start_ranks(site, count, source, wrapper=()):
    """Each is a job of its own to the daemon, as ranks in separate containers may be."""
    command = [*wrapper, sys.executable, site.write_job(source)]
    jobs = [site.launch(command) for _ in range(count)]
    site.processes(count)
    return jobs, ["--pids", ",".join(str(job.pid) for job in jobs)]


@pytest.mark.parametrize(
    ("count", "flags"),
    [(1, []), (1, ["--with-stack", "--record-shapes", "--profile-memory"]), (4, ["--with-stack"])],
)
def test_all_ranks_together_stay_inside_their_control_group(site, count, flags):
    with memory_group(8 << 30) as group:
        jobs, targets = start_ranks(site, count, SMALL_OPERATORS, group.wrapper)
        group.leave_free(900 * MEGABYTE)
        site.ctl("nputrace", *FOREVER, *targets, *flags)
        for job in jobs:
            job.run_freely()
        ranks = site.json("wait", code=3)["ranks"]
        for job, rank in zip(jobs, ranks):
            assert rank["state"] == "partial" and "of memory is free" in rank["error"], ranks
            job.finish()
        assert group.oom_kills() == 0
        assert sum(rank["size_bytes"] for rank in ranks) > 25 * MEGABYTE


@pytest.mark.parametrize("flags", [[], ["--with-stack"]])
def test_a_recording_whose_stop_no_longer_fits_is_dropped(site, flags):
    with memory_group(8 << 30) as group:
        job = site.start_job(SMALL_OPERATORS, wrapper=group.wrapper)
        site.ctl("nputrace", *FOREVER, *flags)
        job.run(500)
        group.leave_free(100 * MEGABYTE)
        rank = site.await_rank(lambda rank: job.run(0) and rank["state"] == "failed")
        assert "the recording was dropped" in rank["error"]
        group.set_limit(8 << 30)
        (rank,) = site.capture(job, "--iterations", 2, *flags, run=3)
        assert traces.names(rank["path"]).count("aten::add") == 800
        job.finish()


def test_a_long_step_of_plain_python_is_interrupted_before_memory_runs_out(site):
    source = """
    model, optimizer = make_model()
    for i in iterations():
        optimizer.step()
        for _ in range(20_000_000 * (i == 1)):
            abs(i)
    """
    with memory_group(8 << 30) as group:
        job = site.start_job(source, wrapper=group.wrapper)
        group.leave_free(700 * MEGABYTE)
        (rank,) = site.capture(job, "--iterations", 5, "--with-stack", run=3, code=3)
        assert "of memory is free" in rank["error"]
        job.finish()


def test_other_threads_stop_recording_while_the_main_thread_is_blocked(site):
    source = """
    import npushim, threading, time
    npushim.init()

    def serve():
        for _ in range(20_000_000):
            abs(1)

    begin = threading.Event()
    worker = threading.Thread(target=lambda: begin.wait() and serve())
    worker.start()
    may_run(0)
    while not torch.autograd._profiler_enabled():
        time.sleep(0.01)
    begin.set()
    worker.join()
    may_run(1)
    """
    with memory_group(8 << 30) as group:
        job = site.start_job(source, wrapper=group.wrapper)
        group.leave_free(700 * MEGABYTE)
        site.ctl("nputrace", "--duration-ms", 60_000, "--with-stack")
        job.run(1)
        (rank,) = site.json("wait", code=3)["ranks"]
        assert "of memory is free" in rank["error"]
        assert any("was late to stop" in warning for warning in rank["warnings"])
        job.finish()


def test_a_recording_that_could_not_end_within_its_pause_is_dropped(site):
    source = """
    import threading, time
    x = torch.ones(2)
    optimizer = torch.optim.SGD([torch.nn.Parameter(x)], lr=1)

    def train():
        for i in iterations():
            for _ in range(500_000 * (i == 1)):
                x.add(x)
            time.sleep(0.3 * (i == 1))
            optimizer.step()

    threading.Thread(target=train).start()
    """
    job = site.start_job(source)
    (rank,) = site.capture(job, "--iterations", 2, "--max-pause", "50ms", run=3, code=1)
    assert "dropped" in rank["error"] and "raise --max-pause" in rank["error"]
    site.capture(job, "--iterations", 1, run=2)
    job.finish()


@pytest.mark.parametrize(
    "operation", ["torch.cat([torch.ones(1, 2, 3, 4)] * 25)", "with mark('long' * 500): pass"]
)
def test_lists_of_tensors_and_long_labels_count(site, operation):
    job = site.start_job(SMALL_OPERATORS.replace("x.add(x)", operation))
    job.run_freely()
    flags = ["--storage-limit", "100MB", "--record-shapes", "--wait"]
    (rank,) = site.json("nputrace", *FOREVER, *flags, code=3)["ranks"]
    assert rank["path"].endswith(".json") and rank["size_bytes"] > 40 * MEGABYTE


def small_disk(site, size):
    namespaces.isolate(site)
    namespaces.run(site, f"mkdir disk; mount -t tmpfs -o size={size} disk disk")
    site.start_daemon()
    return Path(f"/proc/{site.holder}/root{site.folder}/disk")


def test_a_write_that_outgrows_its_estimate_does_not_keep_the_disk_full(bare_site, root):
    site, disk = bare_site, small_disk(bare_site, "100m")
    source = """
    def export(_, path):
        with open(path, "wb", buffering=0) as file:
            file.write(bytes(90 << 20))
            while os.fstat(file.fileno()).st_size:
                pass

    torch.profiler.profile.export_chrome_trace = export
    """
    job = site.start_job(source + TRAINING_LOOP, env={"TMPDIR": str(site.folder / "disk")})
    (rank,) = site.capture(job, "--iterations", 1, "--log-file", "disk/out", run=2, code=1)
    assert "about to fill up" in rank["error"] and list((disk / "out").iterdir()) == []


def test_deleting_a_trace_frees_a_disk_that_is_short_of_room(bare_site, root):
    site, disk = bare_site, small_disk(bare_site, "100m")
    job = site.start_job(SMALL_OPERATORS)
    site.capture(job, "--iterations", 50, "--log-file", "disk/out", run=51)
    shutil.rmtree(disk / "out")
    eventually(lambda: shutil.disk_usage(disk).used == 0, "the disk's space")


def test_ranks_leave_room_for_the_checkpoints_on_their_disk(bare_site, root):
    site = bare_site
    small_disk(site, "120m")
    checkpoint = """
        if i % 20 == 0:
            with open(f"disk/{os.getpid()}.tmp", "wb") as file:
                file.write(bytes(4 << 20))
            os.replace(file.name, f"disk/{os.getpid()}")
    """
    jobs, targets = start_ranks(site, 4, SMALL_OPERATORS + checkpoint)
    for job in jobs:
        job.run(1)
    site.ctl("nputrace", *FOREVER, *targets, "--log-file", site.folder / "disk" / "out")
    for job in jobs:
        job.run_freely()
    for rank in site.json("wait", code=3)["ranks"]:
        assert rank["state"] == "partial" and "the disk has only" in rank["error"]
        assert rank["size_bytes"] > 0
    for job in jobs:
        job.run(40)
        job.finish()


def test_the_jobs_own_tensors_do_not_count_towards_the_storage_limit(site):
    job = site.start_job("\n    import time" + TRAINING_LOOP)
    site.ctl("nputrace", "--iterations", 6, "--storage-limit", "200MB")
    job.run(3)
    job.evaluate("globals().update(kept=torch.ones(75 << 20)) or time.sleep(0.5)")
    job.run(4)
    traces.assert_iterations(site.json("wait")["ranks"][0]["path"], range(1, 7))


@pytest.mark.parametrize("version", [None, MIDDLE, OLDEST])
def test_a_trace_ends_near_its_storage_limit(site, version):
    """That shows that this version's counters of operators and Python calls are read."""
    python = python_with_torch_npu(version) if version else sys.executable
    if python is None:
        pytest.skip("needs conda or micromamba, to install an older PyTorch")
    job = site.start_job(SMALL_OPERATORS, python=python, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    job.run_freely()
    flags = ["--storage-limit", "100MB", "--with-stack", "--wait"]
    (rank,) = site.json("nputrace", *FOREVER, *flags, code=3)["ranks"]
    assert "--storage-limit of 100 MB" in rank["error"] and rank["path"].endswith(".json")
    assert 60 * MEGABYTE < rank["size_bytes"] <= 100 * MEGABYTE


def test_max_pause_ends_a_long_capture_and_not_a_short_one(site):
    job = site.start_job(SMALL_OPERATORS)
    job.run_freely()
    request = ["nputrace", "--with-stack", "--wait", "--max-pause"]
    assert site.json(*request, "10s", "--iterations", 2)["state"] == "done"
    (rank,) = site.json(*request, "200ms", *FOREVER, code=3)["ranks"]
    assert re.search(r"--max-pause of 200 ms, after [1-9]\d* of", rank["error"])
    job.finish()
