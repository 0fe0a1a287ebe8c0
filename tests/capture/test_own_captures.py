"""npushim.profile, and profiler_config.json."""

import json
from pathlib import Path

import pytest

import traces
from harness import eventually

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
        job.expect(f"{reason}.*training continues")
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


AWKWARD_BLOCKS = """
    import dataclasses, npushim, threading, time
    npushim.step()

    def outlast_the_timeout():
        later = int(time.time() * 1000) + 300_000
        with npushim.profile(iterations=1, timeout=0.01, profile_start_time=later) as block:
            while npushim._native.report(block._entries[0][1]._windows.ids[0]).state == "armed":
                time.sleep(0.01)
        return block

    def fork():
        with npushim.profile() as block:
            torch.ones(2) + 1
            if (child := os.fork()) == 0:
                sys.exit(7)
            assert os.waitpid(child, 0)[1] == 7 << 8
        return block

    def jump_to_the_next_window():
        with npushim.profile(iterations=5, repeat=2) as block:
            npushim.step()
            npushim.set_step(100)
            npushim.step()
        return block

    def end_on_another_thread():
        block = npushim.profile()

        def stream():
            with block:
                yield

        for generator in (stream(), npushim.profile()(lambda: (yield))()):
            next(generator)
            thread = threading.Thread(target=list, args=[generator])
            thread.start()
            thread.join()
            while torch.autograd._profiler_enabled():
                npushim.step()
        return block

    def begin_inside_backward():
        block, leaf = npushim.profile(), torch.ones(1, requires_grad=True)
        leaf.register_hook(block(lambda gradient: gradient))
        leaf.sum().backward()
        return block

    def raise_what_is_frozen():
        block = npushim.profile()
        Stop = dataclasses.dataclass(frozen=True)(type("Stop", (Exception,), {}))

        @block
        def stop():
            raise Stop

        try:
            stop()
        except Stop:
            return block

    may_run(0)
"""


@pytest.mark.parametrize(
    ("block", "states"),
    [
        ("outlast_the_timeout", ["failed"]),
        ("fork", ["done"]),
        ("jump_to_the_next_window", ["partial", "refused"]),
        ("end_on_another_thread", ["running"]),
        ("begin_inside_backward", ["done"]),
        ("raise_what_is_frozen", ["done"]),
    ],
)
def test_a_block_neither_hangs_nor_raises_however_it_is_left(bare_site, block, states):
    job = bare_site.start_job(AWKWARD_BLOCKS, listed=0)
    assert job.evaluate(f"[result.state for result in {block}().results]") == states
    assert not job.evaluate("torch.autograd._profiler_enabled()")
    job.send("quit")
    assert job.wait() == 0 and "Traceback" not in job.output, job.output


def test_a_folder_in_place_of_the_watched_file_costs_no_descriptor(bare_site):
    (bare_site.folder / "conf/profiler_config.json").mkdir(parents=True)
    job = bare_site.start_job(listed=0, env={"NPUD_CONFIG_DIR": "conf"})
    job.expect("cannot read the file")
    count = "sum(os.path.isdir(f'/proc/self/fd/{n}') for n in range(99))"
    eventually(lambda: job.evaluate(count) == 0)
