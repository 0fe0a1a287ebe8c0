"""Each of the shim's features fails alone, and so does each private name of PyTorch."""

import ast
import re
import sys
from pathlib import Path

import graphlib
import pytest

import traces
from harness import TRAINING_LOOP, eventually

PACKAGE = Path(__file__).parents[2] / "shim/python/npushim"
SHIM = "sys.modules['npushim._runtime'].shim"
PROFILER_IS_ON = "torch.autograd._profiler_enabled()"
BREAK_STEPS = f"setattr({SHIM}.pytorch.optimizers, '_rounds', None)"
BREAK_CAPTURES = f"setattr({SHIM}.captures, 'writers', None)"


def has_stacks(site):
    return "iterations" in site.ctl("stacks").stdout


def test_when_steps_fail_the_job_keeps_its_stacks_and_captures_by_the_clock(site):
    job = site.start_job()
    site.ctl("nputrace", "--iterations", 100)
    job.run(3)
    job.evaluate(BREAK_STEPS)
    eventually(lambda: job.run(1) and not job.evaluate(PROFILER_IS_ON), "the profiler's stop")
    (rank,) = site.json("wait", code=None)["ranks"]
    assert (rank["state"], rank["steps_captured"]) == ("partial", 2), rank["error"]
    assert "stopped counting steps" in rank["error"]

    (process,) = site.processes(1)
    assert not process.get("step") and not process.get("seconds_since_step")
    assert has_stacks(site) and "at step" not in site.ctl("stacks").stdout
    (rank,) = site.json("nputrace", "--iterations", 1, code=None)["ranks"]
    assert rank["state"] == "refused" and "use --duration-ms" in rank["error"]
    site.ctl("nputrace", "--duration-ms", 50)
    eventually(lambda: job.run(1) and job.evaluate(PROFILER_IS_ON), "the profiler's start")
    eventually(lambda: job.run(1) and not job.evaluate(PROFILER_IS_ON), "the profiler's stop")
    assert site.json("wait")["ranks"][0]["state"] == "done"
    job.send("quit")
    assert job.wait() == 0 and job.output.count("npushim: counting steps failed") == 1


def test_when_captures_fail_the_job_keeps_its_steps_and_stacks(site):
    job = site.start_job()
    job.evaluate(BREAK_CAPTURES)
    (rank,) = site.capture(job, "--iterations", 1, run=5, code=1)
    assert rank["state"] == "failed" and "capturing failed" in rank["error"]
    assert not job.evaluate(PROFILER_IS_ON)

    assert site.processes(1)[0]["step"] == 5
    assert has_stacks(site)
    (rank,) = site.json("nputrace", "--iterations", 1, code=None)["ranks"]
    assert rank["state"] == "refused" and "AttributeError" in rank["error"]
    job.send("quit")
    assert job.wait() == 0 and job.output.count("npushim: capturing failed") == 1


# PyTorch's own code needs some of these names, so they are taken from the shim's sight alone.
HIDE = """
import os
from npushim._private import Name
find, hidden = Name.find, tuple(os.environ["HIDDEN"].split())
Name.find = lambda name: None if str(name).endswith(hidden) else find(name)
"""
WITH_FALLBACKS = (
    "set_eval_frame set_code_exec_strategy is_dynamo_compiling "
    "_patch_step_function _get_sequence_nr _current_graph_task_id _update_default_pg "
    "_get_default_store _lazy_call _len_torch_dispatch_stack _enable_record_function"
)


def hide(site, names):
    (site.folder / "hide").mkdir()
    (site.folder / "hide/sitecustomize.py").write_text(HIDE)
    path = filter(None, [str(site.folder / "hide"), site.env.get("PYTHONPATH")])
    site.env.update(PYTHONPATH=":".join(path), HIDDEN=names)


def private_names(site, code):
    checks = site.json("doctor", "--python", sys.executable, code=code)["checks"]
    return [(check["result"], check["detail"]) for check in checks if "internals" in check["check"]]


def test_without_the_names_that_have_fallbacks_a_capture_is_still_exact(site):
    hide(site, WITH_FALLBACKS)
    job = site.start_job()
    (rank,) = site.capture(job, "--start-step", 2, "--iterations", 2, run=5)
    traces.assert_iterations(rank["path"], [2, 3])
    job.finish()
    found = private_names(site, code=0)
    assert {result for result, _ in found} == {"warning"} and len(found) == 11
    assert any("torch._C._current_graph_task_id is missing" in detail for _, detail in found)


def test_backward_is_recognised_without_the_name_for_it(site):
    hide(site, "_current_graph_task_id")
    source = f"""
    seen, backend = [], {SHIM}.connection.backend
    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda _: seen.append(backend.is_in_backward()))
    x.sum().backward()
    seen.append(backend.is_in_backward())
    """
    assert site.start_job(source + TRAINING_LOOP).evaluate("seen") == [True, False]


def test_without_a_name_that_captures_need_only_they_are_refused(site):
    hide(site, "_profiler_enabled")
    job = site.start_job()
    job.run(3)
    (rank,) = site.json("nputrace", "--iterations", 1, code=None)["ranks"]
    assert rank["state"] == "refused" and "torch.autograd._profiler_enabled" in rank["error"]
    assert site.processes(1)[0]["step"] == 3 and has_stacks(site)
    job.finish()
    assert private_names(site, code=1) == [
        ("failed", "torch.autograd._profiler_enabled is missing, so no capture can run")
    ]


RAISING = """
    def raising(*_):
        raise RuntimeError("changed")
"""


def test_names_that_raise_fall_back_and_the_capture_goes_on(site):
    source = """
    import os
    torch.cuda._lazy_call = torch._C._autograd._get_sequence_nr = raising
    set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
    torch._C._dynamo.eval_frame.set_eval_frame = raising
    os.environ["NPUD_ENABLE"] = "1"
    import npushim
    npushim.init()
    torch._C._dynamo.eval_frame.set_eval_frame = set_eval_frame
    """
    job = site.start_job(RAISING + source + TRAINING_LOOP, env={"NPUD_ENABLE": "0"})
    site.ctl("nputrace", "--start-step", 2, "--iterations", 3)
    job.run(3)
    job.evaluate("setattr(torch._C, '_current_graph_task_id', raising)")
    job.run(3)
    traces.assert_iterations(site.json("wait")["ranks"][0]["path"], [2, 3, 4])
    job.send("quit")
    assert job.wait() == 0 and job.output.count("failed (RuntimeError: changed), so") == 4


def test_with_steps_off_on_another_thread_no_capture_is_promised(site):
    source = """
    import threading
    model, optimizer = make_model()

    def train():
        for i in iterations():
            backward(model, i)
            optimizer.step()

    threading.Thread(target=train).start()
    """
    job = site.start_job(source)
    job.run(2)
    job.evaluate(BREAK_STEPS)
    job.run(1)
    (rank,) = site.json("nputrace", "--duration-ms", 50, code=1)["ranks"]
    assert rank["state"] == "refused" and "model's thread" in rank["error"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(BREAK_STEPS, "counting steps failed"), (BREAK_CAPTURES, "capturing failed")],
)
def test_a_block_of_the_job_says_which_feature_failed(site, fault, cause):
    source = f"""
    import npushim
    model, optimizer = make_model()
    with npushim.profile(skip_first=2, iterations=1) as block:
        {fault}
        for i in range(5):
            backward(model, i)
            optimizer.step()
    may_run(0)
    """
    state, error = site.start_job(source).evaluate("[block.result.state, block.result.error]")
    assert state == "failed" and cause in error


def test_this_pytorch_has_every_private_name(site):
    assert [result for result, _ in private_names(site, code=0)] == ["ok"]


def modules():
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        yield ".".join(parts).removesuffix(".__init__"), ast.parse(path.read_text())


def test_no_modules_import_each_other_in_a_circle():
    trees, graph = dict(modules()), {}
    for name, tree in trees.items():
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        targets = {f"{node.module}.{alias.name}" for node in imports for alias in node.names}
        graph[name] = (targets | {node.module for node in imports}) & trees.keys() - {"npushim"}
    assert "npushim._connection" in graph["npushim._steps"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("folder", ["_backends", "_hooks", "_own"])
def test_private_names_of_the_frameworks_are_in_one_place(folder):
    framework = r"(torch|mindspore|npu|api|autograd|profiler|distributed|cuda)"
    for path in (PACKAGE / folder).glob("*.py"):
        uses = re.findall(rf"\b_?{framework}\._[A-Za-z]\w*", path.read_text())
        assert not uses, path
