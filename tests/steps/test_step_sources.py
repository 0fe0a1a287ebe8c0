"""A source of steps silences the others only while it fires."""

import random

import traces
from harness import TRAINING_LOOP


def steps(site):
    (process,) = site.processes(1)
    return process["step"], process["step_source"]


def test_a_named_function_that_is_never_called_or_no_longer_silences_nothing(site):
    source = """
        def generate(): pass
        def update(i):
            backward(model, i)
            for _ in range(updates):
                optimizer.step()
        model, optimizer = make_model()
        generating, updates = False, 1
        for i in iterations():
            update(i)
            generating and generate()
    """
    job = site.start_job(source, env={"NPUD_STEP_FN": "__main__:generate"})
    (rank,) = site.capture(job, "--start-step", 1, "--iterations", 2, run=4)
    traces.assert_iterations(rank["path"], [1, 2])
    assert steps(site) == (4, "SGD.step")

    site.ctl("nputrace", "--iterations", 9)
    job.run(2)
    job.evaluate("globals().update(generating=True)")
    job.run(3)
    assert steps(site) == (3, "__main__:generate")
    (rank,) = site.json("wait", code=3)["ranks"]
    assert "the job's steps now come from __main__:generate" in rank["error"]

    job.evaluate("globals().update(generating=False)")
    job.run_until(50)
    assert steps(site) == (50, "SGD.step")
    job.evaluate("globals().update(generating=True)")
    job.run(2)
    assert steps(site) == (5, "__main__:generate")
    job.finish()


def test_an_explicit_step_that_stops_gives_way_and_may_come_back(site):
    job = site.start_job("\n    import npushim; npushim.step()" + TRAINING_LOOP)
    job.run_until(30)
    assert steps(site) == (30, "SGD.step")
    job.evaluate("npushim.step()")
    job.run(30)  # By now, such a gap is known.
    assert steps(site) == (2, "npushim.step")
    job.finish()


def test_steps_inside_a_named_function_never_count_and_a_replaced_one_is_found(site):
    source = """
        class Trainer:
            def update(self, i): pass
        def replacement(self, i):
            backward(model, i)
            for _ in range(40):
                optimizer.step()
        Trainer.update = replacement
        model, optimizer = make_model()
        for i in iterations():
            Trainer().update(i)
    """
    job = site.start_job(source, env={"NPUD_STEP_FN": "__main__:Trainer.update"})
    (rank,) = site.capture(job, "--start-step", 1, "--iterations", 2, run=4)
    traces.assert_iterations(rank["path"], [1, 2])
    assert steps(site) == (4, "__main__:Trainer.update")
    assert job.evaluate("Trainer.update is replacement")


def test_an_optimizer_whose_step_is_replaced_under_its_old_name(site):
    source = """
        import functools
        make_model()
        torch.optim.SGD.step = functools.wraps(torch.optim.SGD.step)(lambda self: None)
        model, optimizer = make_model()

        class Scaler(torch.amp.GradScaler):
            def step(self, optimizer):
                return i % 2 and optimizer.step()

        for i in iterations():
            backward(model, i)
            optimizer.step() if i < 4 else Scaler("cpu").step(optimizer)
    """
    site.start_job(source).run(10)
    assert steps(site) == (10, "SGD.step")


def test_the_highest_source_that_fires_gives_the_count():
    from npushim._precedence import LEAST_PATIENCE, Precedence

    for seed in range(300):
        generator = random.Random(seed)
        base = generator.choice([0, 500])
        precedence, step, fired = Precedence(base), base, dict.fromkeys(range(1, 5), 0)
        for _ in range(5):  # Phases of the job, each with some of the sources.
            period = {
                source: generator.choice([1, 1, 3, 25])
                for source in generator.sample(list(fired), generator.randint(1, 3))
            }
            leaders = []
            # The longest gap so far is at most all that the job has done.
            length = 2 * sum(fired.values()) + LEAST_PATIENCE + 100
            for iteration in range(length if period[max(period)] == 1 else 200):
                for source in sorted(period):
                    if iteration % period[source] == 0:
                        fired[source] += 1
                        is_leader = source == precedence.leader
                        step = step + 1 if is_leader else precedence.on_step(source, step) or step
                        assert step == base + fired[precedence.leader], seed
                        assert precedence.leader >= source, seed
                leaders.append(precedence.leader)
            if period[max(period)] == 1:
                assert set(leaders[-50:]) == {max(period)}, seed
            if sum(fired.values()) > 3000:
                break
