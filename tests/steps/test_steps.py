"""One count for each iteration, in whatever loop people write."""

import random
import re

import pytest

import traces
from harness import TRAINING_LOOP, eventually

ZERO_LIKE = """
    class Sharded:
        def __init__(self, inner):
            self.inner = inner
            inner.step()  # To allocate its state.

        def step(self):
            for _ in range(4):
                self.inner.step()

    model, inner = make_model()
    optimizer = Sharded(inner)
    for i in iterations():
        backward(model, i)
        optimizer.step()
"""
# The loop; its step source; the Optimizer.step ranges in one iteration.
LOOPS = {
    "two optimizers and an idle one": (
        """
        (generator, g), (critic, _) = make_model(), make_model()
        d = torch.optim.Adam(critic.parameters())
        unused = torch.optim.Adagrad(critic.parameters())
        for i in iterations():
            backward(critic, i)
            d.step()
            generator(torch.ones(1, 8)).sum().backward()
            g.step()
        """,
        "SGD.step",
        ["Adam.step", "SGD.step"],
    ),
    "a wrapper that steps four times": (ZERO_LIKE, "Sharded.step", ["SGD.step"] * 4),
    "a subclass that calls its base": (
        """
        class Clipped(torch.optim.SGD):
            def step(self, closure=None):
                return super().step(closure)

        model, _ = make_model()
        optimizer = Clipped(model.parameters(), lr=0.1)
        for i in iterations():
            backward(model, i)
            optimizer.step()
        """,
        "Clipped.step",
        ["Clipped.step"] * 2,
    ),
    "a scheduler and a closure": (
        """
        import warnings
        warnings.simplefilter("error", UserWarning)
        model, _ = make_model()
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        for i in iterations():
            optimizer.step(lambda: backward(model, i))
            scheduler.step()
        """,
        "LBFGS.step",
        ["LBFGS.step"],
    ),
    "an optimizer that is replaced": (
        """
        model, optimizer = make_model()
        for i in iterations():
            if i in (3, 9):
                optimizer = torch.optim.Adam(model.parameters())
            backward(model, i)
            optimizer.step()
        """,
        "Adam.step",
        ["Adam.step"],
    ),
    "an optimizer that joins late": (
        """
        (model, optimizer), (head, _) = make_model(), make_model()
        for i in iterations():
            if i == 3:
                late = torch.optim.Adam(head.parameters())
            backward(model, i)
            optimizer.step()
            if i >= 3:
                late.step()
        """,
        "Adam.step",
        ["SGD.step", "Adam.step"],
    ),
    "an explicit step beside an optimizer": (
        """
        import npushim
        model, optimizer = make_model()
        for i in iterations():
            backward(model, i)
            optimizer.step()
            npushim.step()
        """,
        "npushim.step",
        ["SGD.step"],
    ),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_one_count_for_each_iteration(site, loop):
    source, step_source, optimizer_ranges = LOOPS[loop]
    job = site.start_job(source)
    job.run_until(6)
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [(6, step_source)]
    (rank,) = site.capture(job, "--start-step", 8, "--iterations", 3, run=6)
    traces.assert_iterations(rank["path"], [8, 9, 10])
    traces.assert_nested(rank["path"])
    assert traces.inside_steps(rank["path"], "Optimizer.step#") == dict.fromkeys(
        [8, 9, 10], optimizer_ranges
    )
    job.finish()


def test_rounds_of_any_optimizers_count_once_each():
    from npushim._rounds import Rounds

    for seed in range(500):
        generator = random.Random(seed)
        order = generator.sample(range(9), generator.randint(1, 5))
        # Some optimizers step only now and then, as a GAN's generator does.
        period = {key: generator.choice([1, 1, 2, 5]) for key in order}
        period[order[0]] = 1
        rounds, count = Rounds(), 0
        for iteration in range(40):
            count += sum(rounds.step(key) for key in order if iteration % period[key] == 0)
            assert iteration <= count <= iteration + 1, (seed, order, period)
            assert count == iteration + 1 or set(period.values()) != {1}, (seed, order)


@pytest.mark.full
def test_accumulation_windows_are_whole_and_skipped_updates_count(site):
    job = site.start_job("""
        model, optimizer = make_model()
        scaler = torch.amp.GradScaler("cpu")
        for i in iterations():
            with mark(i):
                loss = model(torch.ones(1, 8)).sum() * (float("inf") if i // 3 == 3 else 1)
                scaler.scale(loss).backward()
            if i % 3 == 2 and i < 21:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
    """)
    (rank,) = site.capture(job, "--start-step", 2, "--iterations", 2, run=15)
    assert traces.inside_steps(rank["path"]) == {2: ["6", "7", "8"], 3: ["9", "10", "11"]}
    assert traces.inside_steps(rank["path"], "Optimizer.step#") == {2: ["SGD.step"], 3: []}

    site.ctl("nputrace", "--iterations", 5, "--timeout", 3)
    job.run_freely()
    (rank,) = site.json("wait", code=3)["ranks"]
    assert rank["error"] == "ended at its --timeout of 3 s, after 1 of 5 steps"
    job.finish()


COMPILED = """
    from torch._dynamo.utils import counters

    class Plain(torch.optim.Optimizer):
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.data.add_(parameter.grad, alpha=-0.01)

    model, optimizer = make_model()
    if os.environ["OPTIMIZER"] == "custom":
        optimizer = Plain(model.parameters(), {})
    model = torch.compile(model, backend="aot_eager")
    update = torch.compile(lambda: optimizer.step(), backend="aot_eager")
    losses = []
    for i in iterations():
        losses.append(backward(model, i).hex())
        update()
"""


@pytest.mark.parametrize("optimizer", ["stock", "custom"])
@pytest.mark.full
def test_torch_compile_sees_no_shim(site, optimizer):
    def observe(job):
        job.run_until(8)
        compiles = "[counters['frames'], counters['stats'], sum(counters['graph_break'].values())]"
        result = job.evaluate(f"[losses, {compiles}]")
        job.finish()
        return result

    env = {"OPTIMIZER": optimizer}
    off = observe(site.start_job(COMPILED, listed=0, env={**env, "NPUD_ENABLE": None}))
    assert off[1][1]["unique_graphs"] >= 2
    assert observe(site.start_job(COMPILED, env=env)) == off

    job = site.start_job(COMPILED, env=env)
    # The first window covers the compilation itself.
    (first,) = site.capture(job, "--start-step", 0, "--iterations", 2, run=3)
    (second,) = site.capture(job, "--start-step", 4, "--iterations", 2, "--with-stack", run=4)
    traces.assert_iterations(first["path"], [0, 1])
    traces.assert_iterations(second["path"], [4, 5])
    assert observe(job) == off


def test_losses_are_bit_identical_with_the_shim_off_idle_and_capturing(site):
    source = """
        import random
        random.seed(1)
        model, optimizer = make_model()
        losses = []
        for i in iterations():
            losses.append((backward(model, i).hex(), random.random()))
            optimizer.step()
    """

    def losses(job):
        job.run_until(30)
        result = job.evaluate("losses")
        job.finish()
        return result

    off = losses(site.start_job(source, listed=0, env={"NPUD_ENABLE": None}))
    assert len({loss for loss, _ in off}) == 30
    assert losses(site.start_job(source)) == off
    job = site.start_job(source)
    everything = ["--record-shapes", "--profile-memory", "--with-stack", "--with-flops"]
    for flags in ([], everything, ["--warmup", 2]):
        site.capture(job, "--iterations", 3, *flags, run=8)
    assert losses(job) == off


SHARDINGS = {
    "fully_shard": """
        from torch.distributed.fsdp import fully_shard
        fully_shard(model, mesh=torch.distributed.device_mesh.init_device_mesh("cpu", (2,)))
        optimizer = torch.optim.AdamW(model.parameters())
    """,
    "ZeroRedundancyOptimizer": """
        from torch.distributed.optim import ZeroRedundancyOptimizer
        model = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    """,
}


@pytest.mark.full
@pytest.mark.parametrize("sharding", SHARDINGS)
def test_sharded_training(site, sharding):
    source = f"""
        torch.distributed.init_process_group("gloo")
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2))
        {SHARDINGS[sharding]}
        for i in iterations():
            backward(model, i)
            optimizer.step()
    """
    job = site.start_job(source, ranks=2)
    for rank in site.capture(job, "--start-step", 3, "--iterations", 2, run=6):
        traces.assert_iterations(rank["path"], [3, 4])
    assert [p["step"] for p in site.processes(2)] == [6, 6]


SERVER = """
    import asyncio, threading

    class Engine:
        def generate(self, i):
            with mark(i):
                return torch.ones(2) + 1

        async def stream(self, i):
            return Engine.generate(self, i)

    def serve():
        for i in iterations():
            asyncio.run(Engine().stream(i)) if os.environ.get("ASYNC") else Engine().generate(i)

    if os.environ.get("ON_THREAD"):
        thread = threading.Thread(target=serve, name="engine")
        thread.start()
        thread.join()
    else:
        serve()
"""


@pytest.mark.parametrize("on_thread", ["", "1"])
def test_an_inference_server_whose_traffic_stops(site, on_thread):
    env = {"NPUD_STEP_FN": "__main__:Engine.generate", "ON_THREAD": on_thread}
    job = site.start_job(SERVER, listed=0, env=env)
    job.run_until(1)
    assert site.processes(1)[0]["step_source"] == "__main__:Engine.generate"
    (rank,) = site.capture(job, "--iterations", 5, "--timeout", 2, run=3, code=1)
    assert (rank["state"], rank["steps_captured"], rank["stuck"]) == ("finishing", 3, True)
    assert "the job is idle, so its profiler is still on" in rank["error"]
    assert not job.evaluate("'torch._dynamo' in sys.modules")  # Loading it would take seconds.

    job.run(1)
    rank = site.await_rank(lambda rank: rank["state"] == "partial")
    steps = traces.inside_steps(rank["path"])
    assert (steps[2], steps[3]) == (["2"], ["3"])
    job.finish()


def test_a_step_function_may_be_async_or_in_a_module_and_a_wrong_one_is_named(site):
    job = site.start_job(
        SERVER, listed=0, env={"NPUD_STEP_FN": " __main__:Engine.stream ", "ASYNC": "1"}
    )
    job.run_until(1)
    site.processes(1)
    traces.assert_iterations(site.capture(job, "--iterations", 2, run=3)[0]["path"], [1, 2])
    job.finish()

    job = site.start_job(env={"NPUD_STEP_FN": "torch_job:backward"})
    job.run_until(4)
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [(4, "torch_job:backward")]
    job.finish()

    job = site.start_job(env={"NPUD_STEP_FN": "torch_job:nothing"})
    job.expect("NPUD_STEP_FN=torch_job:nothing is ignored: .* no attribute 'nothing'")
    job.run_until(2)
    assert site.processes(1)[0]["step"] == 2


def test_the_clock_captures_a_process_with_no_steps(site):
    job = site.start_job(SERVER, listed=0)
    (process,) = site.processes(1, "--all")
    target = ["--pids", process["pid"], "--activities", "CPU"]
    assert "--duration-ms" in site.ctl("nputrace", *target, "--iterations", 2, code=1).stdout
    job.run_freely()
    (rank,) = site.json("nputrace", *target, "--duration-ms", 200, "--wait")["ranks"]
    assert rank["steps_captured"] == 0 and "aten::add" in traces.names(rank["path"])
    job.finish()


def test_a_start_time_is_kept(site):
    job = site.start_job("\n    import time" + TRAINING_LOOP)
    start_ms = job.evaluate("time.time_ns() // 10**6") + 1500
    job.run_freely()
    for window in (["--iterations", 2], ["--duration-ms", 100]):
        result = site.json("nputrace", "--profile-start-time", start_ms, *window, "--wait")
        path = result["ranks"][0]["path"]
        first_us = traces.load(path)["baseTimeNanoseconds"] // 1000 + traces.spans(path)[0][0]
        assert first_us >= (start_ms - 2) * 1000 and traces.inside_steps(path)
        start_ms = int(first_us / 1000) + 3000
    assert (
        "passed"
        in site.ctl("nputrace", "--profile-start-time", 1000, "--iterations", 1, code=1).stderr
    )


def test_ranks_that_resume_with_other_counts_are_reported_until_set_step_aligns_them(site):
    source = """
        import npushim
        model, optimizer = make_model()
        npushim.set_step(500 * torch.distributed.get_rank())
        for i in iterations():
            backward(model, i)
            optimizer.step()
    """
    job = site.start_job(source, ranks=2)
    job.run_until(2)
    site.ctl("nputrace", "--iterations", 3)
    job.run(6)
    result = site.json("wait")
    assert re.search("start at different steps .* npushim.set_step", result["warnings"][0])
    marks = [sum(traces.inside_steps(rank["path"]).values(), []) for rank in result["ranks"]]
    assert marks == [["3", "4", "5"]] * 2

    job.evaluate("npushim.set_step(8)")
    for rank in site.capture(job, "--start-step", 10, "--iterations", 1, run=4):
        traces.assert_iterations(rank["path"], [10])
    job.finish()


def test_the_count_stays_right_when_a_long_steady_loop_changes(site):
    job = site.start_job("""
        import npushim
        (model, optimizer), (other, second) = make_model(), make_model()
        for i in iterations():
            backward(model, i)
            if i == 200:
                optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            optimizer.step()
            if 300 <= i < 400:
                second.step()
            if i >= 500:
                npushim.step()
    """)
    for first in (100, 280, 350, 490):
        job.run_until(first)
        assert site.processes(1)[0]["step"] == first
        (rank,) = site.capture(job, "--start-step", first + 2, "--iterations", 2, run=5)
        traces.assert_iterations(rank["path"], [first + 2, first + 3])
    job.run_until(590)
    assert site.processes(1)[0]["step"] == 90, "a new source brings its own count"
    job.finish()


def test_optimizers_that_step_inside_backward(site):
    job = site.start_job("""
        model = make_model()[0]
        for parameter in model.parameters():
            own = torch.optim.SGD([parameter], lr=0.01)
            parameter.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
        for i in iterations():
            with mark(i):
                loss = model(torch.randn(4, 8)).sum()
            loss.backward()
    """)
    site.ctl("nputrace", "--start-step", 0, "--iterations", 1)
    eventually(lambda: job.evaluate("torch.autograd._profiler_enabled()"), "the profiler's start")
    job.run(2)
    assert "under one label" in "".join(site.json("wait")["ranks"][0]["warnings"])
    (rank,) = site.capture(job, "--start-step", 3, "--iterations", 2, run=4)
    traces.assert_iterations(rank["path"], [3, 4])
    assert traces.names(rank["path"]).count("Optimizer.step#SGD.step") == 2 * 4
    assert site.processes(1)[0]["step"] == 6
    job.finish()


@pytest.mark.parametrize("name", ["model", "Net"])
def test_a_model_or_a_class_is_no_step_function(site, name):
    source = "\n    class Net: pass" + TRAINING_LOOP
    job = site.start_job(source, env={"NPUD_STEP_FN": f"__main__:{name}"})
    job.run(2)
    job.expect(f"{name} is not a function; specify a function, or a method")
    assert job.evaluate("isinstance(Net, type)") and site.processes(1)[0]["step"] == 2


def test_a_step_function_keeps_its_members(site):
    source = """
        import functools
        step = functools.lru_cache(lambda i: i)
        for i in iterations():
            step(i), step.cache_clear()
    """
    site.start_job(source, listed=0, env={"NPUD_STEP_FN": "__main__:step"}).run(3)
    assert site.processes(1)[0]["step"] == 3


@pytest.mark.full
def test_a_capture_says_when_a_new_models_first_step_was_counted_late(site):
    job = site.start_job("""
        kept = [make_model()]
        for i in iterations():
            if i in (10, 20, 30):
                kept.append(make_model())
            backward(kept[-1][0], i)
            kept[-1][1].step()
    """)
    for start, is_late in ((10, True), (21, True), (32, False)):
        site.ctl("nputrace", "--start-step", start, "--iterations", 1, "--activities", "CPU")
        job.run_until(start + 3)
        (rank,) = site.json("wait")["ranks"]
        assert (traces.inside_steps(rank["path"]) != {start: [str(start)]}) == is_late
        assert any("recognised late" in text for text in rank["warnings"]) == is_late
