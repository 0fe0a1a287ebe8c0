"""npushim.profile, and profiler_config.json."""

import json
from pathlib import Path

import pytest

import traces

MINDSPORE_JSON = """{"start_step": 2, "stop_step": 5, "aic_metrics": -1, "profiler_level": 0, "activities": 0,
"export_type": 0, "profile_memory": false, "mstx": false, "analyse": true, "analyse_mode": 0,
"parallel_strategy": false, "with_stack": false, "data_simplification": true}"""

PROFILED = """
    import npushim
    model, optimizer = make_model()
    def train(labels):
        for i in labels:
            backward(model, i)
            optimizer.step()

    train([0, 1])
    with npushim.profile(skip_first=1, iterations=2, record_shapes=True) as steps:
        train([2, 3, 4, 5])
    with npushim.profile(log_file="block") as block, npushim.profile() as nested:
        backward(model, "block")
    calls = npushim.profile()
    decorated = calls(lambda label: backward(model, label))
    decorated("a"), decorated("b")
    try:
        with npushim.profile() as raised:
            backward(model, "raised")
            raise KeyError("the job's own")
    except KeyError:
        pass
    try:
        npushim.profile(profiler_level="Level9")
    except ValueError as error:
        complaint = str(error)
    for i in iterations():
        train([i])
"""


def marks(path):
    return [name[10:] for name in traces.names(path) if name.startswith("iteration-")]


@pytest.mark.parametrize("with_daemon", [False, True])
def test_profile_as_a_block_and_a_decorator(bare_site, with_daemon):
    if with_daemon:
        bare_site.start_daemon()
    job = bare_site.start_job(PROFILED, listed=int(with_daemon), env={"NPUD_ENABLE": None})
    # Steps are counted from when the shim came on.
    assert traces.inside_steps(job.evaluate("steps.result.path")) == {1: ["3"], 2: ["4"]}
    paths = job.evaluate(
        "[result.path for result in block.results + calls.results + raised.results]"
    )
    assert list(map(marks, paths)) == [["block"], ["a"], ["b"], ["raised"]]
    assert Path(paths[0]).parent.name == "block"
    assert job.evaluate("nested.result.state") == "refused"
    assert "Level0, Level1, Level2" in job.evaluate("complaint")
    if with_daemon:
        assert bare_site.json("captures")["captures"] == []
        assert bare_site.capture(job, "--iterations", 1, run=2)[0]["state"] == "done"


def test_a_capture_that_its_own_code_ends_is_not_stopped_twice(bare_site):
    """With no steps, a request to stop also interrupts the main thread."""
    source = """
        import npushim
        blocks = npushim.profile(record_shapes=True)
        for _ in range(50):
            with blocks:
                torch.ones(2) + 1
        may_run(0)
    """
    job = bare_site.start_job(source, listed=0)
    assert job.evaluate("[result.state for result in blocks.results]") == ["done"] * 50
    job.finish()


def test_the_watched_file_is_written_read_and_survives_mistakes(bare_site):
    job = bare_site.start_job(listed=0, env={"NPUD_ENABLE": None, "NPUD_CONFIG_DIR": "conf"})
    path = bare_site.folder / "conf/profiler_config.json"
    defaults = json.loads(path.read_text())
    assert defaults["start_step"] == 0

    def capture(saved, until):
        job.forget_output()
        path.write_bytes(saved)
        job.expect("is armed")
        job.run_until(until)
        return job.expect(r"is done: (\S+)")[1]

    traces.assert_iterations(capture(MINDSPORE_JSON.encode(), 7), [2, 3, 4, 5])
    for text, reason in [
        ('{"start_step": 9, "activ', '"start_step"'),
        ('{"active": "two"}', '"active"'),
        ('{"actve": 2}', '"actve"'),
    ]:
        job.forget_output()
        path.write_text(text)
        job.expect(f"{reason}.*training goes on")
    edited = json.dumps({**defaults, "start_step": 9, "warmup": 1, "active": 2}, indent=1)
    traces.assert_iterations(
        capture(edited.upper().replace("\n", "\r\n").encode("utf-8-sig"), 13), [10, 11]
    )
    job.forget_output()
    job.finish()


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: text.title().replace("\n", "\r\n").encode("utf-16")]
)
def test_nputrace_reads_the_same_file(site, save):
    (site.folder / "config.json").write_bytes(save(MINDSPORE_JSON))
    (rank,) = site.capture(site.start_job(), "--config", "config.json", run=7)
    traces.assert_iterations(rank["path"], [2, 3, 4, 5])
    (site.folder / "config.json").write_bytes(save(MINDSPORE_JSON[:70]))
    assert (
        "profiler_level" in site.ctl("nputrace", "--config", "config.json", code=2).stderr.lower()
    )
