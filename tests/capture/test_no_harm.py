"""Whatever happens to the daemon, the profiler or the capture, the job goes on as it would have."""

import os
import random
import signal
import socket
import struct
import subprocess

import pytest

import traces
from harness import TRAINING_LOOP, eventually


def test_a_stopped_or_killed_daemon_holds_nothing_up_and_the_result_comes_later(site):
    job = site.start_job()
    capture = site.json("nputrace", "--start-step", 2, "--iterations", 3000)["id"]
    site.daemon.signal(signal.SIGSTOP)
    job.run_until(2000)
    site.daemon.kill()
    job.run_until(3010)
    site.start_daemon()
    site.await_rank(lambda rank: rank["state"] == "done")
    (rank,) = site.json("wait", capture)["ranks"]
    assert (rank["start_step"], rank["steps_captured"]) == (2, 3000)
    job.finish()


def message(*strings):
    return b"NP\1\0" + b"".join(struct.pack("<I", len(text)) + text for text in strings)


def test_a_daemon_that_sends_nonsense(bare_site):
    site = bare_site
    site.runtime_dir.mkdir()
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.bind(str(site.runtime_dir / "jobs.sock"))
    server.listen()
    server.settimeout(60)
    job = site.start_job(listed=0)
    generator = random.Random(1)
    values = [b"", b"-1", b"0", b"1", b"9" * 30, b"nan", b"\xff", b"../x", b"true"]
    options = (
        b"start_step iterations warmup duration_ms max_duration_s timeout_s activities".split()
    )
    with server, server.accept()[0] as connection:
        for number in range(300):
            fields = [b"capture", b"c%d" % number, b"pid", generator.choice(values)]
            fields += [b"option.log_file", b"out"]
            for option in generator.sample(options, 5):
                fields += [b"option." + option, generator.choice(values)]
            connection.send(message(generator.choice([b"arm", b"arm", b"future"]), *fields))
            job.run(1)
            connection.send(message(b"cancel", b"capture", b"c%d" % number))
        connection.send(generator.randbytes(100))
        server.accept()[0].close()  # It dropped that connection, and came back.
    job.run(3)
    site.start_daemon()
    site.processes(1)
    eventually(lambda: job.run(1) or site.json("status")["processes"][0]["state"] == "idle")
    site.capture(job, "--iterations", 1, run=2)
    job.finish()


@pytest.mark.parametrize(
    ("ending", "code"), [("break", 0), ("sys.exit(7)", 7), ("raise ValueError('mine')", 1)]
)
def test_a_job_that_ends_inside_the_window_keeps_its_exit_code(site, ending, code):
    job = site.start_job(TRAINING_LOOP + f"        if i == 4: {ending}")
    site.ctl("nputrace", "--start-step", 3, "--iterations", 5)
    job.run_freely()
    assert job.wait() == code and "npushim" not in job.output
    (rank,) = site.json("wait", code=3)["ranks"]
    assert (rank["state"], rank["error"]) == ("partial", "the job exited, after 2 of 5 steps")
    assert traces.inside_steps(rank["path"]) == {3: ["3"], 4: ["4"], 5: []}


def test_the_jobs_signals_reach_it_during_a_capture(site):
    job = site.start_job()
    site.ctl("nputrace", "--iterations", 10**6)
    job.run(3)
    job.signal(signal.SIGINT)
    assert job.wait() == -signal.SIGINT and "KeyboardInterrupt" in job.output
    assert site.json("wait", code=3)["ranks"][0]["steps_captured"] == 2


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_loader_workers_that_start_inside_the_window(site, method):
    job = site.start_job(f"""
        if __name__ == "__main__":
            model, optimizer = make_model()
            loader = torch.utils.data.DataLoader(
                range(4), num_workers=2, multiprocessing_context="{method}")
            for i in iterations():
                if i >= 2:
                    assert len(list(loader)) == 4
                    if (child := os.fork()) == 0:
                        sys.exit(0)  # Runs the exit handlers that it inherited.
                    assert os.waitpid(child, 0)[1] == 0
                backward(model, i)
                optimizer.step()
    """)
    (rank,) = site.capture(job, "--start-step", 2, "--iterations", 2, "--with-stack", run=4)
    traces.assert_iterations(rank["path"], [2, 3])
    assert len(os.listdir(site.folder / "profiling_result")) == 1
    job.run(1)  # It also forks after the window.
    assert [p["pid"] for p in site.processes(1, "--all")] == [job.pid]
    job.finish()


def test_the_jobs_own_profiler_comes_first(site):
    job = site.start_job("""
        model, optimizer = make_model()
        own = []
        for i in iterations():
            if i in (2, 9):
                own.append(torch.profiler.profile())
                own[-1].start()
            if i in (5, 12):
                own[-1].stop()
                own[-1].export_chrome_trace(f"own{i}.json")
            backward(model, i)
            optimizer.step()
    """)
    job.run_until(3)
    assert "its own profiler" in site.ctl("nputrace", "--iterations", 1, code=1).stdout
    job.run_until(6)
    (rank,) = site.capture(job, "--iterations", 9, run=7, code=3)
    assert "the job started its own profiler, after 2 of 9 steps" in rank["error"]
    assert traces.inside_steps(rank["path"]) == {7: ["7"], 8: ["8"], 9: []}
    assert traces.inside_steps(site.folder / "own5.json") == {None: ["2", "3", "4"]}
    assert traces.inside_steps(site.folder / "own12.json") == {None: ["9", "10", "11"]}
    traces.assert_iterations(site.capture(job, "--iterations", 1, run=2)[0]["path"], [14])
    job.finish()


def test_a_model_on_another_thread_is_captured_there_and_other_threads_are_named(site):
    job = site.start_job("""
        import threading
        import concurrent.futures
        pool = concurrent.futures.ThreadPoolExecutor(1, "preprocess")

        def preprocess():
            for _ in range(20_000):
                torch.ones(2).cumsum(0)

        def train():
            model, optimizer = make_model()
            for i in iterations():
                pool.submit(preprocess).result()
                backward(model, i)
                optimizer.step()

        (thread := threading.Thread(target=train)).start()
        thread.join()
    """)
    (rank,) = site.capture(job, "--iterations", 2, "--activities", "CPU", run=3)
    traces.assert_iterations(rank["path"], [1, 2])
    (warning,) = rank["warnings"]
    assert "not in the trace" in warning and "preprocess" in warning
    site.ctl("nputrace", "--iterations", 9)
    job.run(3)
    job.finish()
    assert (
        "the thread that was running the steps ended"
        in site.json("wait", code=3)["ranks"][0]["error"]
    )


FAULTY = """
    from unittest import mock

    def inject(path, after=False):
        owner, _, name = path.rpartition(".")
        owner = eval(owner)
        original = getattr(owner, name)

        def fail(*arguments, **keywords):
            patch.stop()
            if after:
                original(*arguments, **keywords)
            raise RuntimeError("injected")

        patch = mock.patch.object(owner, name, fail)
        patch.start()
"""


def test_a_failing_profiler_fails_the_capture_and_nothing_else(site):
    job = site.start_job(FAULTY + TRAINING_LOOP)
    profile = "torch.profiler.profile"
    for fault, action in (
        (f"'{profile}.prepare_trace'", "start"),
        (f"'{profile}.start_trace'", "start"),
        (f"'{profile}.start_trace', after=True", "start"),
        ("'torch.profiler.record_function'", "step"),
        (f"'{profile}.stop_trace'", "stop"),
        (f"'{profile}.stop_trace', after=True", "stop"),
        (f"'{profile}.export_chrome_trace'", "writing"),
    ):
        site.ctl("nputrace", "--iterations", 3)
        if action == "step":
            job.run(1)
            job.evaluate("globals().update(mark=torch.autograd.profiler.record_function)")
            job.evaluate(
                "vars(sys.modules['torch_job']).update(mark=lambda i: mark(f'iteration-{i}'))"
            )
        job.evaluate(f"inject({fault})")
        job.run(5)
        (rank,) = site.json("wait", code=1)["ranks"]
        assert rank["state"] == "failed", fault
        assert action in rank["error"] and "RuntimeError: injected" in rank["error"]
        assert not job.evaluate("torch.autograd._profiler_enabled()")
        site.ctl("cancel")  # A second stop.
        (rank,) = site.capture(job, "--iterations", 1, run=2)
        traces.assert_iterations(rank["path"], [rank["start_step"]])
    job.finish()


def test_a_slow_export_holds_up_no_rank(site):
    source = """
        import datetime, threading
        torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=5))
        may_export = threading.Event()
        export = torch.profiler.profile.export_chrome_trace
        if torch.distributed.get_rank() == 1:
            torch.profiler.profile.export_chrome_trace = (
                lambda *arguments: may_export.wait() and export(*arguments))
    """
    job = site.start_job(source + TRAINING_LOOP.replace("\n    ", "\n        "), ranks=2)
    site.ctl("nputrace", "--start-step", 2, "--iterations", 2)
    job.run_until(200)
    site.await_rank(lambda rank: rank["state"] == "done")
    assert [rank["state"] for rank in site.json("captures")["captures"][0]["ranks"]] == [
        "done",
        "finishing",
    ]
    job.evaluate("may_export.set()")
    traces.assert_iterations(site.json("wait")["ranks"][1]["path"], [2, 3])
    job.finish()


@pytest.mark.full
def test_a_hundred_captures_leave_nothing_behind(site):
    job = site.start_job("\n    import gc, threading" + TRAINING_LOOP)

    def usage():
        eventually(lambda: job.evaluate("len(sys._current_frames())") == 1, "the writer's end")
        job.evaluate("gc.collect()")
        with open(f"/proc/{job.pid}/statm") as sizes:
            megabytes = int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
        return megabytes, job.evaluate("len(gc.get_objects())")

    def handles():
        return [len(os.listdir(f"/proc/{job.pid}/{kind}")) for kind in ("task", "fd")]

    # What an idle step runs, which stands for its time.
    job.evaluate(
        "exec('def idle_work():\\n calls = []\\n sys.setprofile(lambda *e: calls.append(1))\\n"
        " optimizer.step()\\n sys.setprofile(None)\\n return len(calls)', globals())"
    )
    job.run(70)
    work = job.evaluate("idle_work()")
    for _ in range(10):
        site.capture(job, "--iterations", 20, "--record-shapes", run=21)
    (megabytes, objects), level = usage(), handles()
    for _ in range(100):
        site.capture(job, "--iterations", 20, "--record-shapes", run=21)
    megabytes_after, objects_after = usage()
    assert megabytes_after - megabytes <= 8 and objects_after - objects <= 50
    eventually(lambda: all(map(int.__le__, handles(), level)), "the threads and descriptors")
    assert job.evaluate("idle_work()") == work
    assert not job.evaluate("torch.autograd._profiler_enabled()")


def test_a_job_that_closes_every_descriptor_keeps_its_files(site):
    job = site.start_job("\n    import leash" + TRAINING_LOOP)
    job.evaluate("[os.closerange(3, fd := leash._socket.fileno()), os.closerange(fd + 1, 99)]")
    job.evaluate("globals().update(mine=[open(f'mine{n}', 'w') for n in range(20)])")
    site.ctl("nputrace", "--iterations", 1, code=None)
    job.run(3)
    job.evaluate("[file.write('ok') and file.close() for file in mine]")
    job.finish()
    assert {path.read_text() for path in site.folder.glob("mine*")} == {"ok"}


def test_a_fault_in_the_shim_is_said_once_and_training_goes_on(site):
    job = site.start_job()
    job.evaluate("setattr(sys.modules['npushim._connection'], '_launch', None)")
    job.run(5)
    site.processes(0, "--all")
    job.send("quit")
    assert job.wait() == 0 and job.output.count("npushim: the shim failed") == 1


LEAPING_CLOCK = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int leap_s, ahead_s;
int clock_gettime(clockid_t clock, struct timespec* time) {
  const int result = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += ahead_s += leap_s;
  return result;
}
"""
STALLING_PREPARE = """
    import ctypes
    leap_s = ctypes.c_int.in_dll(ctypes.CDLL(None), "leap_s")
    prepare, stalls = torch.autograd.profiler._prepare_profiler, []

    def stalling(*args, **kwargs):
        leap_s.value = stalls.pop() if stalls else 0
        prepare(*args, **kwargs)
        leap_s.value = 0

    torch.autograd.profiler._prepare_profiler = stalling
"""


def test_a_stall_while_the_profiler_is_prepared_does_not_crash_the_job(site):
    library = site.folder / "clock.so"
    build = ["g++", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(build, input=LEAPING_CLOCK, text=True, check=True)
    job = site.start_job(STALLING_PREPARE + TRAINING_LOOP, env={"LD_PRELOAD": str(library)})
    job.evaluate("stalls.extend([3] * 7)")
    (rank,) = site.capture(job, "--iterations", 1, run=3, code=1)
    assert "stalled each time" in rank["error"]
    (rank,) = site.capture(job, "--start-step", 5, "--iterations", 1, run=4)
    traces.assert_iterations(rank["path"], [5])
    assert job.evaluate("stalls") == []
    job.finish()


PROFILER_IS_ON = "torch.autograd._profiler_enabled()"


def test_a_fault_on_another_thread_still_turns_the_profiler_off(site):
    job = site.start_job("\n    import npushim, threading" + TRAINING_LOOP)
    site.ctl("nputrace", "--iterations", 10**6)
    job.run(3)
    assert job.evaluate(PROFILER_IS_ON)
    job.evaluate("threading.Thread(target=npushim._shim.guard(lambda: 1 / 0)).start()")
    assert "ZeroDivisionError" in site.json("wait", code=1)["ranks"][0]["error"]
    job.run(1)
    assert not job.evaluate(PROFILER_IS_ON)


def test_a_capture_ends_when_the_job_closes_the_shims_descriptors(site):
    job = site.start_job("\n    import leash" + TRAINING_LOOP)
    site.ctl("nputrace", "--iterations", 10**6)
    job.run(3)
    job.evaluate("[os.closerange(3, fd := leash._socket.fileno()), os.closerange(fd + 1, 99)]")
    eventually(lambda: job.run(1) and not job.evaluate(PROFILER_IS_ON), "the profiler's stop")
    job.finish()


def test_a_child_that_exits_during_the_export_leaves_the_trace_alone(site):
    source = """
    import threading
    exporting, may_export = threading.Event(), threading.Event()
    export = torch.profiler.profile.export_chrome_trace
    torch.profiler.profile.export_chrome_trace = (
        lambda *arguments: exporting.set() or may_export.wait() and export(*arguments))
    """
    job = site.start_job(source + TRAINING_LOOP)
    site.ctl("nputrace", "--iterations", 1)
    job.run(2)
    job.evaluate("exporting.wait() and os.waitpid(os.fork() or sys.exit(), 0)")
    job.evaluate("may_export.set()")
    traces.assert_iterations(site.json("wait")["ranks"][0]["path"], [1])


def test_no_profiler_starts_while_a_model_of_the_script_is_traced(site):
    job = site.start_job(
        """
        from npushim._runtime import shim
        seen = []

        def forward(x):
            seen.append(shim.connection.backend.can_interrupt())
            return x + 1

        forward(torch.ones(1))
        torch.jit.trace(forward, torch.ones(1), check_trace=False)
        may_run(0)
    """,
        listed=0,
    )
    assert job.evaluate("seen") == [True, False]


@pytest.mark.full
def test_a_signal_during_a_compiled_steps_boundary_reaches_the_job(site):
    job = site.start_job("""
        import signal
        model, optimizer = make_model()
        update = torch.compile(lambda: optimizer.step(), backend="eager")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
        start = torch.profiler.profile.start_trace
        torch.profiler.profile.start_trace = lambda p: signal.raise_signal(15) or start(p)
        for i in iterations():
            backward(model, i)
            update()
    """)
    job.run(3)
    site.ctl("nputrace", "--iterations", 1)
    job.run_freely()
    assert job.wait() == 9 and "Exception ignored" not in job.output, job.output


def test_a_rank_that_was_forked_after_its_parent_used_the_profiler(site):
    source = """
        with torch.profiler.profile():
            torch.ones(2)
        if os.fork():
            os._exit(os.wait()[1])
        model, optimizer = make_model()
        for i in iterations():
            backward(model, i)
            optimizer.step()
    """
    job = site.start_job(source, listed=0)
    job.run(1)
    eventually(lambda: job.pids[0] in [each["pid"] for each in site.json("status")["processes"]])
    (rank,) = site.capture(job, "--pids", job.pids[0], "--iterations", 1, run=3)
    assert rank["state"] == "done"
