"""A job that looks at itself, copies itself or profiles itself finds what it would without the shim."""

import sys

import pytest

import traces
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
    job.finish()
