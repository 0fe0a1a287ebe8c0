"""A capture ends in time to leave the job its memory, its disk and its latency."""

import re
import sys

import pytest

import namespaces
import traces
from ascend import MIDDLE, OLDEST
from cgroup import memory_group
from harness import TRAINING_LOOP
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


def test_ranks_leave_room_for_the_checkpoints_on_their_disk(bare_site, root):
    site = namespaces.isolate(bare_site)
    namespaces.run(site, "mkdir disk; mount -t tmpfs -o size=120m disk disk")
    site.start_daemon()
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
