"""The job gets every exception of its signal handlers, and a capture delays its exit only so long."""

import random
import signal

import pytest

import traces
from harness import TRAINING_LOOP

HANDLERS = """
    import functools, signal

    class Preempted(Exception):
        pass

    def function(*_):
        raise Preempted

    def replacing_itself(number, _):
        signal.signal(number, signal.SIG_IGN)
        raise OSError("mine")

    class Object:
        def __call__(self, *_):
            raise RuntimeError("mine")

        def method(self, *_):
            raise TimeoutError

    closed = open(os.devnull, "w")
    closed.close()
    HANDLERS = {
        "function": (function, Preempted),
        "replacing itself": (replacing_itself, OSError),
        "callable object": (Object(), RuntimeError),
        "method": (Object().method, TimeoutError),
        "partial": (functools.partial(function, 1), Preempted),
        "exit": (lambda *_: sys.exit(3), SystemExit),
        "Ctrl-C": (signal.default_int_handler, KeyboardInterrupt),
        "native": (functools.partial(print, file=closed), ValueError),
    }
"""

STORM = """
    import collections, random
    chance, counts, lost = random.Random(16), collections.Counter(), []
    x = torch.ones(2)
    optimizer = torch.optim.SGD([torch.nn.Parameter(x)])

    def is_pending():
        return signal.getitimer(signal.ITIMER_REAL)[0] > 0

    def counting(name):
        original = getattr(torch.profiler.profile, name)

        def call(profile):
            was_pending = is_pending()
            original(profile)
            counts[name] += was_pending and not is_pending()

        setattr(torch.profiler.profile, name, call)

    counting("start_trace")
    counting("stop_trace")
    optimizer.step()
    for i in iterations():
        kind = chance.choice(list(HANDLERS))
        handler, expected = HANDLERS[kind]
        signal.signal(signal.SIGALRM, handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 2e-3))
            while is_pending():
                x.add(x)
                optimizer.step()
            # The kernel may take a moment to deliver it.
            deadline = time.monotonic() + 2
            while time.monotonic() < deadline:
                time.sleep(0.001)
            lost.append(kind)
        except expected:
            counts[kind] += 1
"""


@pytest.mark.full
def test_no_exception_is_lost_at_any_moment_of_300_captures(site):
    job = site.start_job("\n    import time" + HANDLERS + STORM)
    job.run_freely()
    chance = random.Random(16)
    for _ in range(300):
        flags = chance.choice([[], [], ["--record-shapes"], ["--with-stack"], ["--warmup", 1]])
        window = chance.choice([["--iterations", chance.randint(1, 3)], ["--duration-ms", 2]])
        flags = [] if "--warmup" in flags and "--duration-ms" in window else flags
        assert site.json("nputrace", *window, *flags, "--wait")["state"] == "done"
    job.run(1)
    assert job.evaluate("lost") == []
    counts = job.evaluate("counts")
    assert len(counts) == 10 and all(counts.values()), counts
    job.finish()
    assert "Exception ignored" not in job.output


def test_each_kind_of_handler_raises_in_the_job_when_the_profiler_stops(site):
    job = site.start_job(
        HANDLERS
        + """
    stop, caught = torch.profiler.profile.stop_trace, []
    torch.profiler.profile.stop_trace = lambda p: signal.raise_signal(signal.SIGTERM) or stop(p)
    model, optimizer = make_model()
    for i in iterations():
        backward(model, i)
        try:
            optimizer.step()
        except BaseException as error:
            caught.append(type(error))
    """
    )
    for kind in job.evaluate("list(HANDLERS)"):
        handler = f"HANDLERS[{kind!r}][0]"
        job.evaluate(f"caught.clear() or signal.signal(signal.SIGTERM, {handler}) and None")
        assert job.evaluate(f"signal.getsignal(signal.SIGTERM) is {handler}")
        (rank,) = site.capture(job, "--iterations", 1, run=2)
        assert job.evaluate(f"caught == [HANDLERS[{kind!r}][1]]"), kind
        traces.assert_iterations(rank["path"], [rank["start_step"]])
    job.finish()


@pytest.mark.full
def test_a_handler_from_before_the_shim_was_loaded_is_held_too(site):
    prelude = "import signal\nsignal.signal(signal.SIGTERM, divmod)\nfrom torch_job import *"
    source = """
    start = torch.profiler.profile.start_trace
    torch.profiler.profile.start_trace = lambda p: signal.raise_signal(signal.SIGTERM) or start(p)"""
    job = site.start_job(source + TRAINING_LOOP, prelude=prelude)
    site.ctl("nputrace", "--iterations", 1)
    job.run_freely()
    assert job.wait() == 1 and "TypeError: unsupported operand" in job.output


MANY_CALLS = """
    import atexit, signal
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
    model, optimizer = make_model()
    for i in iterations():
        backward(model, i)
        for _ in range(1000):
            abs(i)
        optimizer.step()
"""


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--with-stack"]])
def test_a_trace_that_would_delay_the_exit_too_long_is_dropped(site, flags):
    job = site.start_job(MANY_CALLS, env={"NPUD_MAX_EXIT_DELAY": "10ms"})
    site.ctl("nputrace", "--iterations", 10**6, *flags)
    job.run(1000)
    job.signal(signal.SIGTERM)
    assert job.wait() == 5 and "npushim" not in job.output
    (rank,) = site.json("wait", code=1)["ranks"]
    assert "over the limit of 0.01 s, which NPUD_MAX_EXIT_DELAY sets" in rank["error"]
    assert list((site.folder / "profiling_result").iterdir()) == []


ON_A_THREAD = """
    import npushim, signal, threading
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    is_daemon = os.environ["THREAD"] == "daemon"

    # No operators: at the exit, a daemon thread inside one aborts the process, with or without us.
    def train():
        for i in iterations():
            sum(abs(n) for n in range(100))
            npushim.step()

    npushim.init()
    thread = threading.Thread(target=train, daemon=is_daemon)
    thread.start()
    threading.Event().wait() if is_daemon else thread.join()
"""


@pytest.mark.full
@pytest.mark.parametrize("limit", ["0", "8s"])
@pytest.mark.parametrize("flags", [[], ["--with-stack"]])
def test_the_exit_during_a_capture_on_a_daemon_thread(site, flags, limit):
    job = site.start_job(ON_A_THREAD, env={"THREAD": "daemon", "NPUD_MAX_EXIT_DELAY": limit})
    job.run(1)
    site.ctl("nputrace", "--iterations", 10**6, *flags)
    job.run(50)
    job.run_freely()
    job.signal(signal.SIGTERM)
    assert job.wait() == 7, job.output
    assert "the job exited" in site.json("wait", code=None)["ranks"][0]["error"]


@pytest.mark.full
def test_the_limit_also_applies_when_the_capturing_thread_ends(site):
    job = site.start_job(ON_A_THREAD, env={"THREAD": "", "NPUD_MAX_EXIT_DELAY": "10ms"})
    job.run(1)
    site.ctl("nputrace", "--iterations", 10**6, "--with-stack")
    job.run(1000)
    job.finish()
    (rank,) = site.json("wait", code=1)["ranks"]
    assert "the thread that was running the steps ended, and saving" in rank["error"]


@pytest.mark.full
def test_the_job_exits_cleanly_at_any_point_of_the_write(site):
    for limit_ms in (0, 30, 100, 300, 600):
        job = site.start_job(MANY_CALLS, env={"NPUD_MAX_EXIT_DELAY": f"{limit_ms}ms"})
        site.ctl("nputrace", "--iterations", 200, "--with-stack")
        job.run(201)
        job.finish()
        (rank,) = site.json("wait", code=None)["ranks"]
        assert rank["state"] == "done" or "not written within the limit" in rank["error"]
        site.processes(0)


@pytest.mark.full
def test_what_the_job_itself_asked_for_is_finished_whatever_the_limit(site):
    source = """
    import npushim
    model, optimizer = make_model()
    may_run(0)
    with npushim.profile(with_stack=True):
        for i in range(300):
            backward(model, i)
            optimizer.step()
    """
    job = site.start_job(source, env={"NPUD_MAX_EXIT_DELAY": "0"})
    job.run_freely()
    assert job.wait() == 0, job.output
    (path,) = (site.folder / "profiling_result").iterdir()
    assert "iteration-299" in traces.names(path)
