"""Jobs whose model runs on several threads, or that wait: with and without a profiler of all threads."""

import os

import pytest

import traces
from harness import ROOT, eventually
from packages import model_folder

THREAD_FOR_EACH_REQUEST = """
    import threading, npushim
    npushim.init()
    def answer(i):
        with mark(i):
            for _ in range(3000):
                torch.ones(8) + 1
    for i in iterations():
        thread = threading.Thread(target=answer, args=(i,))
        thread.start()
        thread.join()
"""
GENERATE_SERVER = """
    import concurrent.futures, os, transformers
    model = transformers.AutoModelForCausalLM.from_pretrained(os.environ["MODEL"])
    def answer(i):
        with mark(i):
            return model.generate(torch.tensor([[10, 11, 12]]), max_new_tokens=2, pad_token_id=0).tolist()
    pool = concurrent.futures.ThreadPoolExecutor(2)
    answers = []
    for i in iterations():
        answers += pool.map(answer, [2 * i, 2 * i + 1])
"""
NOTEBOOK = """
    import jupyter_client.manager
    manager, client = jupyter_client.manager.start_new_kernel()
    cell = "import torch, npushim; npushim.init()"
    for i in iterations():
        assert client.execute_interactive(cell)["content"]["status"] == "ok"
        cell = "torch.ones(2) + 1"
    manager.shutdown_kernel()
"""


def operators_by_thread(path):
    events = [each for each in traces.load(path)["traceEvents"] if each.get("cat") == "cpu_op"]
    return {each["tid"] for each in events}


def test_a_trace_that_lacks_the_models_threads_is_not_done(site):
    job = site.start_job(THREAD_FOR_EACH_REQUEST)
    job.run_freely()
    result = site.json("nputrace", "--duration-ms", 500, "--wait", code=None)["ranks"][0]
    # It depends on the version of PyTorch.
    if operators_by_thread(result["path"]):
        assert result["state"] == "done"
    else:
        assert result["state"] == "partial" and "threads that have ended" in result["error"]


def test_threads_that_only_wait_get_no_warning(site):
    source = """
        import threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        model, optimizer = make_model()
        for i in iterations():
            backward(model, i)
            optimizer.step()
    """
    (rank,) = site.capture(site.start_job(source), "--iterations", 2, "--activities", "CPU", run=3)
    assert rank["warnings"] == []


@pytest.mark.full
def test_a_threaded_generate_server(closed_site, serving_python):
    site = closed_site
    model = str(model_folder(serving_python, "distilbert/distilgpt2"))
    env = {"MODEL": model, "NPUD_STEP_FN": "__main__:answer", "NPUD_ENABLE": None}
    job = site.start_job(GENERATE_SERVER, python=serving_python, env=env, listed=0)
    job.run(1)
    idle = site.json("nputrace", "--duration-ms", 100, "--wait")["ranks"][0]
    assert "the job was idle" in str(idle["warnings"])
    site.ctl("nputrace", "--iterations", 4)
    job.run(5)  # Two calls that end at once may be one step of the capture.
    (rank,) = site.json("wait")["ranks"]
    assert rank["steps_captured"] == 4 and len(operators_by_thread(rank["path"])) == 2
    assert not any("thread" in warning for warning in rank["warnings"])
    assert job.evaluate("len({str(each) for each in answers})") == 1
    job.finish()


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--profile-memory"]], ids=["all_threads", "own_thread"])
def test_an_idle_jupyter_kernel_is_captured_on_time(closed_site, serving_python, flags):
    site = closed_site
    prelude = "from leash import iterations"
    job = site.start_job(NOTEBOOK, prelude=prelude, python=serving_python, listed=0)
    job.run(1)
    (rank,) = site.json("nputrace", "--duration-ms", 100, *flags, "--wait")["ranks"]
    assert "the job was idle" in str(rank["warnings"])
    site.ctl("nputrace", "--duration-ms", 4000, *flags)
    site.await_rank(lambda rank: rank["state"] == "running")
    job.run(1)
    assert "aten::add" in traces.names(site.json("wait")["ranks"][0]["path"])
    job.finish()


@pytest.mark.full
def test_the_jobs_own_profiler_a_fork_and_the_exit_during_a_capture_of_all_threads(
    site, serving_python
):
    source = (
        THREAD_FOR_EACH_REQUEST
        + """
        if i == 1:
            with torch.profiler.profile() as own:
                torch.ones(2).cos()
            assert "aten::cos" in [each.name for each in own.events()]
        if i == 3 and (child := os.fork()) == 0:
            sys.exit(int(torch.zeros(1)))
        assert i != 3 or os.waitpid(child, 0)[1] == 0
    """
    )
    job = site.start_job(
        source, python=serving_python, prelude="import os, sys\nfrom torch_job import *"
    )
    for ending, end in (("its own profiler", lambda: job.run(2)), ("the job exited", job.finish)):
        site.ctl("nputrace", "--duration-ms", 100_000)
        site.await_rank(lambda rank: rank["state"] == "running")
        if end == job.finish:
            job.run(2)
        end()
        (rank,) = site.json("wait", code=3)["ranks"]
        assert ending in rank["error"] and operators_by_thread(rank["path"])


@pytest.mark.full
def test_1000_captures_of_a_busy_job_whose_threads_come_and_go(site, serving_python):
    """A version of PyTorch has to pass this before the shim uses its profiler on all threads."""
    python = os.environ.get("NPUD_TEST_PYTHON", serving_python)
    job = site.launch([python, ROOT / "tests/jobs/busy_threads.py"])
    site.processes(1)
    threads = set()
    for _ in range(1000):
        (rank,) = site.json("nputrace", "--duration-ms", 20, "--wait")["ranks"]
        threads |= operators_by_thread(rank["path"])
        os.remove(rank["path"])
    assert len(threads) > 100
    eventually(lambda: job.evaluate("threading.active_count()") >= 4)
    assert "npushim:" not in job.output
