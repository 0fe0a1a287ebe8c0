"""Training, deadlines and the job's exit do not depend on the file system of the output."""

import pytest

import traces
from fuse import HangingMount
from harness import TRAINING_LOOP, eventually

pytestmark = pytest.mark.full

PROFILER_IS_ON = "torch.autograd._profiler_enabled()"


@pytest.fixture
def mount(bare_site, root):
    with HangingMount(bare_site) as mounted:
        bare_site.start_daemon()
        yield mounted


def assert_answers(site, job):
    job.run(50)
    assert site.json("stacks")["groups"][0]["threads"]


def test_a_hang_before_the_capture_refuses_it(bare_site, mount):
    site, job = bare_site, bare_site.start_job()
    request = ["--iterations", 1, "--log-file", mount.path / "out"]
    mount.hang()
    (rank,) = site.json("nputrace", *request, code=1)["ranks"]
    assert rank["state"] == "refused" and "did not answer within" in rank["error"]
    assert_answers(site, job)
    site.capture(job, "--iterations", 1, run=2)
    mount.resume()
    site.capture(job, *request, run=2)
    mount.hang()
    site.ctl("nputrace", *request, code=1)
    job.finish()


def test_a_hang_from_before_the_start_leaves_the_limits_and_cancel_working(bare_site, mount):
    site, job = bare_site, bare_site.start_job()
    site.ctl("nputrace", "--iterations", 10**6, "--max-duration", "1s", "--log-file", mount.path)
    mount.hang()
    job.run(3)
    mount.await_blocked()
    eventually(lambda: job.run(1) and not job.evaluate(PROFILER_IS_ON), "the profiler's stop")
    assert_answers(site, job)
    site.ctl("cancel", code=None)
    rank = site.await_rank(lambda rank: rank["state"] == "cancelled")
    assert "made no progress" in rank["error"] and rank["path"] is None
    (rank,) = site.capture(job, "--iterations", 1, run=2)
    traces.assert_iterations(rank["path"], [rank["start_step"]])
    job.finish()


@pytest.mark.parametrize("operation", ["mkdir", "write", "fsync", "rename"])
def test_a_hang_while_the_trace_is_written(bare_site, mount, operation):
    site, job = bare_site, bare_site.start_job(env={"NPUD_MAX_EXIT_DELAY": "200ms"})
    request = ["nputrace", "--iterations", 2, "--log-file", mount.path]
    site.ctl(*request)
    mount.hang(operation)
    job.run(3)
    mount.await_blocked()
    assert_answers(site, job)
    mount.resume()
    traces.assert_iterations(site.json("wait")["ranks"][0]["path"], [1, 2])

    site.ctl(*request)
    mount.hang(operation)
    job.run(3)
    mount.await_blocked()
    job.finish()
    assert "not written within the limit" in site.json("wait", code=1)["ranks"][0]["error"]


def test_a_write_that_hangs_holds_up_neither_the_next_capture_nor_the_jobs_profiler(
    bare_site, mount
):
    site, job = bare_site, bare_site.start_job()
    site.ctl("nputrace", "--iterations", 2, "--timeout", "2s", "--log-file", mount.path)
    mount.hang("write")
    job.run(3)
    assert "made no progress" in site.json("wait", code=1)["ranks"][0]["error"]
    (rank,) = site.capture(job, "--iterations", 1, run=2)
    traces.assert_iterations(rank["path"], [rank["start_step"]])
    job.evaluate("exec('with torch.profiler.profile(): torch.ones(1)')")
    job.finish()


def test_a_hang_under_a_block_of_the_jobs_own_or_its_config_folder(bare_site, mount):
    source = f"""
    import npushim

    def block():
        with npushim.profile(log_file="{mount.path}/out"):
            pass
    """
    job = bare_site.start_job(source + TRAINING_LOOP, env={"NPUD_CONFIG_DIR": str(mount.path)})
    job.run(2)
    mount.hang()
    job.evaluate("block()")
    job.expect("did not answer within")
    assert_answers(bare_site, job)
    job.send("quit")
    assert job.wait() == 0


def test_what_a_job_that_died_while_writing_left_is_removed_by_the_next_capture(site):
    source = """
    export = torch.profiler.profile.export_chrome_trace
    if os.environ.get("DIES"):
        torch.profiler.profile.export_chrome_trace = lambda *words: export(*words) or os._exit(4)
    """
    folder = site.folder / "profiling_result"
    job = site.start_job(source + TRAINING_LOOP, env={"DIES": "1"})
    site.ctl("nputrace", "--iterations", 1)
    job.run_freely()
    assert job.wait() == 4 and site.json("wait", code=1)["state"] == "failed"
    assert [path.name[0] for path in folder.iterdir()] == ["."]
    site.processes(0)
    (rank,) = site.capture(site.start_job(), "--iterations", 1, run=2)
    assert list(map(str, folder.iterdir())) == [rank["path"]]
