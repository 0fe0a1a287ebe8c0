"""A job that looks at itself, copies itself or profiles itself finds what it would without the shim."""

import itertools
import subprocess
import sys

import pytest

import ascend
import traces
from harness import TRAINING_LOOP
from packages import folder_with

SHIM_OFF = {"NPUD_ENABLE": None}

# Megatron's classes get the other kind of hook, which acts on instances.
LIBRARIES = {
    "megatron/core/optimizer/optimizer.py": "class MegatronOptimizer: pass",
    "server.py": "class Server:\n    def step(self, count=1):\n        yield from range(count)",
}
HOOKED_CLASSES = """
    import copy, inspect, pickle
    import cloudpickle, dill
    from megatron.core.optimizer.optimizer import MegatronOptimizer
    from server import Server

    class Clipped(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure) or "clipped"

    class Inheriting(torch.optim.Adam):
        pass

    class Scaler(torch.amp.GradScaler):
        def step(self, optimizer, /, *rest, twice: bool = False, **options):
            "Scales nothing."
            return optimizer.step()

    class Twice:
        def __init__(self, inner):
            self.inner = inner

        def step(self):
            return [self.inner.step(), self.inner.step()]

    class Chained(MegatronOptimizer):
        def step(self, *, result="chained"):
            return result

    class Engine(Server):
        pass

    def look(function):
        kinds = (inspect.isfunction, inspect.ismethod, inspect.isgeneratorfunction)
        views = (inspect.signature, inspect.getfullargspec, inspect.getdoc, inspect.getsource)
        return [function.__name__, *(str(view(function)) for view in kinds + views)]

    def observe():
        for thing in things:
            yield look(thing.step), look(type(thing).step), sorted(vars(thing))
            yield [name for name in dir(thing) if "npushim" in name]
            if thing is not inheriting:  # PyTorch's own wrapper of its step() does not pickle.
                yield pickle.loads(pickle.dumps(type(thing).step)) is type(thing).step
            for duplicate in (copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
                yield sorted(vars(duplicate(thing))), look(duplicate(thing.step))

    dill.settings["recurse"] = True  # Without it, no optimizer of the script pickles.

    def save(pickler, path):
        with open(path, "wb") as file:
            pickler.dump([things, twice.step, chained.step], file)

    def depth_after_round_trips(count):
        for _ in range(count):
            cloudpickle.loads(cloudpickle.dumps(clipped))
        chain = []
        inspect.unwrap(Clipped.step, stop=chain.append)
        return len(chain)

    model, stock = make_model()
    clipped, inheriting = Clipped(model.parameters(), lr=0.1), Inheriting(model.parameters())
    twice, chained = Twice(clipped), Chained()
    things = [clipped, inheriting, Scaler("cpu"), twice, chained, Engine(), stock]
    for i in iterations():
        backward(model, i)
        twice.step()
"""
LOAD_WITHOUT_NPUSHIM = """
import pickle, sys
sys.modules["npushim"] = sys.modules["_npushim_boot"] = None
for path in sys.argv[1:]:
    with open(path, "rb") as file:
        (clipped, inheriting, scaler, twice, chained, engine, stock), *methods = pickle.load(file)
    print(scaler.step(clipped), inheriting.step(), stock.step(), list(engine.step(2)))
    print(twice.step(), chained.step(), *(method() for method in methods))
"""


@pytest.mark.full
def test_hooked_classes_pickle_copy_and_inspect_as_they_do_without_the_shim(site):
    for name, source in LIBRARIES.items():
        (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (site.folder / name).write_text(source)
    path = f"{folder_with('cloudpickle==3.1.3')}:{folder_with('dill==0.4.1')}:{site.folder}"
    env = {"PYTHONPATH": path, "NPUD_STEP_FN": "__main__:Engine.step"}
    plain = site.start_job(HOOKED_CLASSES, listed=0, env={**env, **SHIM_OFF})
    job = site.start_job(HOOKED_CLASSES, env=env)
    plain.run(3)
    job.run(3)
    assert [(p["step"], p["step_source"]) for p in site.processes(1)] == [(3, "Twice.step")]
    assert job.evaluate("list(observe())") == plain.evaluate("list(observe())")

    job.evaluate("save(cloudpickle, 'cloudpickle.bin') or save(dill, 'dill.bin')")
    load = [sys.executable, "-c", LOAD_WITHOUT_NPUSHIM, "cloudpickle.bin", "dill.bin"]
    loader = site.spawn(load, env={"PYTHONPATH": path})
    assert loader.wait() == 0, loader.output
    both = "['clipped', 'clipped'] chained"
    assert loader.output == f"clipped None None [0, 1]\n{both} {both}\n" * 2

    # cloudpickle writes its copies of the methods back into the class.
    assert job.evaluate("depth_after_round_trips(1) == depth_after_round_trips(5)")
    job.run(2)
    traces.assert_iterations(site.capture(job, "--iterations", 1, run=2)[0]["path"], [6])
    job.send("quit")
    assert job.wait() == 0 and job.output.count("npushim:") == 1, job.output
    assert "Engine.step is a generator" in job.output


@pytest.mark.full
def test_a_signal_that_comes_as_an_optimizer_is_freed_reaches_the_job(site):
    job = site.start_job("""
        import ctypes, functools, operator, signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
        make_model()
        optimizers = [make_model()[1]]
        may_run(0)
        # No bytecode runs between these two.
        calls = [functools.partial(ctypes.CDLL(None)["raise"], signal.SIGTERM), optimizers.clear]
        list(map(operator.methodcaller("__call__"), calls))
    """)
    job.finish(code=9)


PROFILING_JOB = """
    import cProfile
    from concurrent.futures import ThreadPoolExecutor
    from sys import getprofile, setprofile

    worker = ThreadPoolExecutor(1)
    worker.submit(int).result()
    own, saved, events = cProfile.Profile(), [], []

    def probe():
        pass

    def on_worker(function):
        return worker.submit(function).result()

    def count_probes():
        return sum(entry.callcount for entry in own.getstats() if entry.code is probe.__code__)

    def note(frame, event, argument):
        if frame.f_code is probe.__code__:
            events.append(event)

    model, optimizer = make_model()
    for i in iterations():
        backward(model, i)
        optimizer.step()
"""
WITH_STACK = ["--iterations", 2, "--with-stack"]


def has_python_calls(rank):
    events = traces.load(rank["path"])["traceEvents"]
    return any(event.get("name", "").endswith(": backward") for event in events)


@pytest.mark.full
def test_the_jobs_profile_and_trace_hooks_keep_working(site):
    job = site.start_job(PROFILING_JOB)
    probes = 0
    for here in ("{}()", "on_worker({})"):
        # A hook that is there first has the capture refused.
        job.evaluate(here.format("own.enable"))
        (rank,) = site.capture(job, *WITH_STACK, run=3, code=1)
        assert rank["state"] == "refused" and "capture without --with-stack" in rank["error"]
        site.capture(job, "--iterations", 1, run=2)
        job.evaluate(f"[{here.format('probe')}, {here.format('own.disable')}]")
        assert job.evaluate("count_probes()") == (probes := probes + 1)

        # One that comes later outlives the capture.
        site.ctl("nputrace", *WITH_STACK)
        job.run(2)
        job.evaluate(here.format("own.enable"))
        job.run(1)
        (rank,) = site.json("wait")["ranks"]
        assert has_python_calls(rank)
        assert ("its own profile hook" in str(rank["warnings"])) == (here == "{}()")
        job.evaluate(f"[{here.format('probe')}, {here.format('own.disable')}]")
        assert job.evaluate("count_probes()") == (probes := probes + 1)

    # What the job saves during a capture can be restored, then and afterwards.
    job.evaluate("sys.settrace(note)")
    site.ctl("nputrace", *WITH_STACK)
    job.run(2)
    job.evaluate("saved.extend([getprofile(), on_worker(sys.getprofile)])")
    job.evaluate("[setprofile(note), probe(), setprofile(saved[0]), probe()]")
    job.run(1)
    assert has_python_calls(site.json("wait")["ranks"][0])
    job.evaluate("[setprofile(saved[1]), probe()]")
    assert job.evaluate("[saved, events]") == [[None] * 2, ["call"] * 2 + ["return"] + ["call"] * 2]
    job.finish()


@pytest.mark.full
def test_a_profile_hook_sees_a_return_for_each_call_around_a_stop(site):
    job = site.start_job("""
        import profile
        model, optimizer = make_model()
        for i in iterations():
            backward(model, i)
            profile.Profile().runcall(optimizer.step) if i == 2 else optimizer.step()
    """)
    site.capture(job, "--start-step", 1, *WITH_STACK, run=4)
    job.finish()


@pytest.mark.full
def test_a_hook_that_a_thread_removes_during_the_stop_stays_removed(site):
    job = site.start_job(PROFILING_JOB)
    job.evaluate(
        "setattr(P := torch.profiler.profile, 'stop_trace',"
        " lambda self, stop=P.stop_trace: [stop(self), on_worker(own.disable)])"
    )
    site.ctl("nputrace", *WITH_STACK)
    job.run(2)
    job.evaluate("on_worker(own.enable)")
    job.run(1)
    site.ctl("wait")
    assert job.evaluate("on_worker(getprofile) is None")
    job.finish()


def start_on_cpu(site, source, version):
    """With this PyTorch, or with the one that a version of torch_npu needs."""
    if version is None:
        return site.start_job(source)
    return site.start_job(source, python=ascend.Stack(site, version).python)


EXIT_HANDLER = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void say(void) { printf("handler of %d\\n", getpid()); }
__attribute__((constructor)) static void add(void) { atexit(say); }
"""
FORKING = """
    import ctypes
    ctypes.CDLL("./handler.so")

    def fork():
        child = os.fork() or sys.exit(7)
        return child, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


@pytest.mark.full
@pytest.mark.parametrize("version", [None, ascend.OLDEST])
def test_a_forked_child_runs_its_exit_handlers(site, version):
    build = ["g++", "-shared", "-fPIC", "-x", "c", "-", "-o", site.folder / "handler.so"]
    subprocess.run(build, input=EXIT_HANDLER, text=True, check=True)
    job = start_on_cpu(site, FORKING + TRAINING_LOOP, version)
    for flags in ([], ["--with-stack", "--profile-memory"], ["--warmup", 1]):
        site.ctl("nputrace", "--iterations", 1, *flags)
        job.run(1)
        during = job.evaluate("fork()")
        job.run(2)
        site.ctl("wait")
        for child, code in (during, job.evaluate("fork()")):
            assert code == 7, job.output
            job.expect(f"handler of {child}\n")
    job.finish()


PROFILING_IN_BACKWARD = """
    plan, seen = {}, []

    def work(profiler):
        torch.ones(2, device=device).cumsum(0)
        profiler.stop()
        seen.append(count_operators(profiler))

    def act(place):
        order = plan.get(place)
        if order == "whole":
            (profiler := new_profiler()).start()
            work(profiler)
        elif order == "prepare":
            plan["profiler"] = new_profiler()
            plan["profiler"].prepare_trace()
        elif order == "start":
            plan["profiler"].start_trace()
            work(plan["profiler"])

    model, optimizer = make_model(device)
    model[2].weight.register_hook(lambda _: act("first node"))
    model[0].weight.register_hook(lambda _: act("last node"))
    for i in iterations():
        backward(model, i)
        act("after backward")
        optimizer.step()
        act("after the step")
        plan.clear()
"""
KINETO = """
    device, new_profiler = "cpu", torch.profiler.profile

    def count_operators(profiler):
        return [event.name for event in profiler.events()].count("aten::cumsum")
"""
TORCH_NPU = """
    import pathlib
    device = "npu"

    def new_profiler():
        save = torch_npu.profiler.tensorboard_trace_handler("own", analyse_flag=False)
        return torch_npu.profiler.profile(on_trace_ready=save)

    def count_operators(profiler):
        path = pathlib.Path(profiler.prof_if.prof_path, "FRAMEWORK", "torch.op_range")
        return path.read_bytes().count(b"aten::cumsum")
"""
PLANS = [
    {"first node": "whole"},
    {"first node": "whole", "last node": "whole", "after backward": "whole"},
    {"last node": "prepare", "after the step": "start"},
]


def profile_inside_backward(site, job, plans):
    for flags, plan in itertools.product([[], ["--with-stack"]], plans):
        site.ctl("nputrace", "--iterations", 9, *flags)
        job.run(2)
        job.evaluate(f"seen.clear() or plan.update({plan})")
        job.run(2)
        assert "inside backward, which took over" in site.json("wait", code=1)["ranks"][0]["error"]
        assert not job.evaluate("torch.autograd._profiler_enabled()")
        job.evaluate("plan.update({'after backward': 'whole'})")
        job.run(1)
        runs = sum(order != "prepare" for order in plan.values()) + 1
        assert job.evaluate("seen") == [1] * runs, plan
    (rank,) = site.capture(job, "--iterations", 1, "--with-stack", run=2)
    job.finish()
    return rank


@pytest.mark.full
@pytest.mark.parametrize("version", [None, ascend.OLDEST])
def test_a_profiler_that_the_job_starts_inside_backward_works_and_so_does_its_next(site, version):
    job = start_on_cpu(site, KINETO + PROFILING_IN_BACKWARD, version)
    rank = profile_inside_backward(site, job, PLANS)
    traces.assert_iterations(rank["path"], [rank["start_step"]])
    assert has_python_calls(rank)


@pytest.mark.full
@pytest.mark.parametrize("version", ascend.VERSIONS)
def test_torch_npus_profiler_inside_backward_which_runs_on_the_devices_thread(site, version):
    job = ascend.Stack(site, version).start(TORCH_NPU + PROFILING_IN_BACKWARD)
    rank = profile_inside_backward(site, job, PLANS[:2])
    ascend.assert_iterations(rank["path"], [rank["start_step"]])


@pytest.mark.full
@pytest.mark.parametrize("version", [None, ascend.OLDEST])
def test_a_profiler_on_another_thread_overtakes_a_capture_whose_thread_is_blocked(site, version):
    source = "\n    from concurrent.futures import ThreadPoolExecutor" + KINETO
    job = start_on_cpu(site, source + PROFILING_IN_BACKWARD, version)
    job.evaluate("setattr(sys.modules['npushim._job_profiler'], '_YIELD_TIMEOUT_S', 0)")
    job.evaluate("globals().update(worker=ThreadPoolExecutor(1))")
    site.ctl("nputrace", "--iterations", 9)
    job.run(2)
    job.evaluate("plan.update(there='whole') or worker.submit(act, 'there').result()")
    job.run(1)
    assert "took over" in site.json("wait", code=1)["ranks"][0]["error"]
    assert job.evaluate("[seen, torch.autograd._profiler_enabled()]") == [[1], False]
    (rank,) = site.capture(job, "--iterations", 1, run=2)
    traces.assert_iterations(rank["path"], [rank["start_step"]])
    job.finish()
