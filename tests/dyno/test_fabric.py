"""Jobs without the shim: stock PyTorch, and msMonitor's plugin."""

import json
import os
import sys
from pathlib import Path

import pytest

import traces
from dyno_jobs import PRELUDE, start_plugin, start_poller
from harness import BIN, TRAINING_LOOP, eventually
from namespaces import isolate


@pytest.fixture
def site(bare_site, root):
    isolate(bare_site).start_daemon(
        "--enable-ipc-monitor",
        "--use_JSON",
        "--metrics-port",
        0,
        env={"KINETO_IPC_SOCKET_DIR": str(bare_site.folder)},
    )
    return bare_site


# PyTorch 2.13 crashes if an operator runs while another thread stops the profiler. So this job ends
# its steps outside any operator, and then waits for that thread.
JOB_THAT_WAITS_FOR_THE_STOP = """
    model, _ = make_model()
    for i in iterations():
        backward(model, i)
        threads = set(os.listdir("/proc/self/task"))
        torch.autograd._kineto_step()
        while set(os.listdir("/proc/self/task")) - threads:
            os.sched_yield()
"""


def start_stock_pytorch(site, source, python=sys.executable, **env):
    (site.folder / "kineto.conf").write_text("ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n")
    env = {"KINETO_USE_DAEMON": "1", "KINETO_CONFIG": "kineto.conf", "NPUD_ENABLE": None, **env}
    return site.start_job(source, python=python, env=env, listed=0)


def test_stock_pytorch_writes_a_trace_through_npud(site):
    job = start_stock_pytorch(site, JOB_THAT_WAITS_FOR_THE_STOP, SLURM_JOB_ID="77", RANK="5")
    (process,) = site.processes(1)
    assert (process["pid"], process["backend"], process["rank"], process["step"]) == (
        job.pid,
        "kineto",
        5,
        None,
    )
    assert job.evaluate("'npushim' in sys.modules") is False
    job.run(1)  # Before its first step, PyTorch would capture by time instead.
    threads = set(os.listdir(f"/proc/{job.pid}/task"))
    site.ctl("nputrace", "--iterations", 3, "--record-shapes")
    eventually(lambda: set(os.listdir(f"/proc/{job.pid}/task")) - threads, "the profiler's thread")
    job.run_freely()
    (rank,) = site.json("wait", "--fetch", "home")["ranks"]
    assert (rank["state"], rank["indirect"], rank["start_step"]) == ("done", True, None)
    assert rank["path"].startswith(f"{site.folder}/profiling_result/")
    assert "aten::addmm" in traces.names(site.folder / "home" / Path(rank["path"]).name)
    report = site.ctl("analyze", "summary", "home").stdout
    assert "The trace has no step marks, and covers" in report and "A step takes" not in report
    assert any("can crash the job" in warning for warning in rank["warnings"])
    job.finish()
    site.processes(0)


@pytest.mark.full
def test_a_trace_is_found_when_pytorch_does_not_accept_the_folder(site, serving_python):
    allowed = site.folder / "allowed"
    job = start_stock_pytorch(
        site, TRAINING_LOOP, serving_python, KINETO_ONDEMAND_TRACE_DIR=str(allowed)
    )
    site.processes(1)
    job.run(1)
    job.run_freely()

    def capture(folder):
        flags = ["--iterations", 3, "--log-file", folder, "--fetch", f"from-{folder}"]
        (rank,) = site.json("nputrace", *flags)["ranks"]
        fetched = site.folder / f"from-{folder}" / Path(rank["path"]).name
        assert "aten::addmm" in traces.names(fetched)
        return Path(rank["path"]), "KINETO_ONDEMAND_TRACE_DIR" in " ".join(rank["warnings"])

    for _ in range(2):
        path, warned = capture("other")
        path.unlink()
        assert path.parent == Path("/tmp") and path.name.endswith(f"_{job.pid}.pt.trace.json")
        assert warned
    path, warned = capture("allowed")
    assert path.parent == allowed and not warned
    job.finish()


def test_a_job_that_is_reachable_both_ways_is_captured_once(site):
    source = """
        from dyno_wire import Poller
        pollers = [Poller(), Poller(os.getcwd() + "/dynolog.sock")]
        [poller.poll() for poller in pollers]
        model, optimizer = make_model()
        for i in iterations():
            optimizer.step()
    """
    job = site.start_job(source, listed=0)
    eventually(lambda: site.json("status")["monitors"])
    (rank,) = site.capture(job, "--iterations", 1, run=3)
    assert (rank["backend"], rank["state"]) == ("torch", "done")
    assert job.evaluate("[poller.poll() for poller in pollers]") == [{}, {}]


def test_a_poller_is_said_to_have_done_only_what_is_known(site):
    job = start_poller(site, f"'{site.folder}/dynolog', '{site.folder}'")
    site.processes(1)
    request = ["gputrace", "--log-file", "new/t.json", "--iterations", 2]
    path = site.folder / f"new/t_{job.pid}.json"

    def hand_over():
        assert site.json(*request)["ranks"][0]["state"] == "pending"
        assert job.evaluate("poller.poll(mask=1)") == {}
        assert job.evaluate("poller.poll()")["ACTIVITIES_LOG_FILE"] == f"{site.folder}/new/t.json"
        assert job.evaluate("[poller.poll(), poller.source]") == [{}, f"{site.folder}/dynolog"]

    site.ctl(*request)
    assert "in progress" in site.json(*request, code=1)["ranks"][0]["error"]
    assert site.json("cancel", site.json("captures")["captures"][0]["id"])["state"] == "cancelled"
    assert job.evaluate("poller.poll()") == {}
    for text, state in [
        ('{"traceEvents": [{"cat": "cpu_op"', "failed"),
        ('{"traceEvents": [{"cat": "cpu_op"}]}', "done"),
    ]:
        hand_over()
        path.with_suffix(".tmp").write_text(text)
        path.with_suffix(".tmp").rename(path)
        assert site.json("wait", code=None)["state"] == state
    done = site.json("wait")["id"]
    site.ctl("fetch", done, "--output", "home")
    path.write_text('{"traceEvents": [{"cat": "cpu_op"}, {"cat": "cpu_op"}]}')
    for words in (["fetch", "--output", "later"], ["analyze", "summary"], ["wait", "--summary"]):
        result = site.ctl(*words, done, code=None)
        assert result.returncode and "has changed since the capture" in result.stderr, words
    hand_over()
    assert site.json("cancel", code=1)["ranks"][0]["unconfirmed"]
    for name in ("a=b", "a\nb", "a#b"):
        assert (
            "does not accept"
            in site.json("nputrace", "--iterations", 1, "--log-file", name, code=1)["ranks"][0][
                "error"
            ]
        )
    hand_over()  # The trace of the earlier capture must not pass for this one's.
    job.finish()
    assert "ended without writing" in site.json("wait", code=1)["ranks"][0]["error"]


def test_identity_comes_from_the_kernel_and_no_client_holds_up_another(site):
    job = start_poller(site)
    job.evaluate("[poller.socket.sendto(bytes(n), poller.daemon) for n in (0, 39, 40, 70000)]")
    job.evaluate("poller.poll(pid=1234)")
    # More unread replies than one socket's buffer holds, and replies to sockets that have closed.
    job.evaluate(
        "len([[p.ask() for _ in range(8)] for p in globals().setdefault('deaf', [Poller() for _ in range(900)])])"
    )
    job.evaluate("[Poller().ask() for _ in range(20)]")
    assert job.evaluate("poller.poll()") == {}
    assert [process["pid"] for process in site.processes(1)] == [job.pid]
    second = site.spawn(
        [BIN / "npud", "--enable-ipc-monitor", "--port", 0], env={"NPUD_RUNTIME_DIR": "other"}
    )
    assert second.wait() == 1 and "another dynolog or npud is serving @dynolog" in second.output


def test_the_plugin_gets_traces_and_monitor_requests(site):
    plugin = start_plugin(site)
    assert os.stat(site.folder / "dynolog.sock").st_mode & 0o777 == 0o600
    flags = [
        "--start-step",
        10,
        "--iterations",
        2,
        "--rank-list",
        "2,3",
        "--profiler-level",
        "Level1",
    ]
    site.ctl("nputrace", *flags)
    expected = {
        "PROFILE_START_STEP": "10",
        "PROFILE_RANK_LIST": "2,3",
        "PROFILE_AIC_METRICS": "PipeUtilization",
    }
    assert plugin.evaluate("poller.poll()").items() >= expected.items()
    (rank,) = site.json("wait", code=3)["ranks"]
    assert (rank["state"], rank["unconfirmed"], rank["path"]) == ("pending", True, None)

    site.ctl("npu-monitor", "--npu-monitor-start", "--report-interval-s", 5)
    assert plugin.evaluate("poller.poll()")["REPORT_INTERVAL_S"] == "5"
    record = json.dumps({"kind": "Kernel", "deviceId": 0, "duration": 7, "timestamp": 1})
    plugin.evaluate(f"poller.send('data', {record.encode()!r}, '{site.folder}/dynolog_data.sock')")
    site.daemon.expect('"duration": 7')
    url = site.daemon.expect(r"metrics are at (\S+)")[1]
    scrape = f"import urllib.request as u; print(u.build_opener(u.ProxyHandler({{}})).open('{url}').read().decode())"
    site.spawn([sys.executable, "-c", scrape]).expect(
        r'duration_total{kind="Kernel",device="0"} 7\n'
    )
    plugin.evaluate("[poller.report('npuMonitorStatus', RUNNING), poller.poll()]")
    assert site.json("status")["monitors"] == [
        {"host": "localhost", "pid": plugin.pid, "running": True, "records": 1}
    ]
    assert plugin.evaluate("call(1778, {'fn': 'getStatus'})")["npumonitor"] == "Running"
    assert "npu-monitor is running" in site.json("nputrace", *flags, code=1)["ranks"][0]["error"]
    stop = "call(1778, trace_request(NPU_MONITOR_START='false', NPU_MONITOR_STOP='true'))"
    assert plugin.evaluate(stop)["processesMatched"] == [plugin.pid]
    assert plugin.evaluate("poller.poll()")["NPU_MONITOR_STOP"] == "true"


def test_one_ranks_state_never_hides_anothers(site):
    plugin = start_plugin(site)
    source = f"Poller('{site.folder}/dynolog.sock').report('npuTraceStatus', RUNNING, 10, 10, 12); may_run(0)"
    rank = site.launch([sys.executable, site.write_job(source, PRELUDE)])
    plugin.evaluate("[poller.report('npuTraceStatus', IDLE, 3), poller.poll()]")
    status = plugin.evaluate("call(1778, {'fn': 'getStatus'})")
    assert status.items() >= {"nputrace": "Running", "current_step": 10, "stop_step": 12}.items()
    assert (
        "in progress"
        in site.json("npu-monitor", "--npu-monitor-start", code=1)["ranks"][0]["error"]
    )
    rank.finish()
    assert plugin.evaluate("call(1778, {'fn': 'getStatus'})")["nputrace"] == "Idle"
    (late,) = site.json("nputrace", "--start-step", 2, "--iterations", 1, code=1)["ranks"]
    assert "step 2 has passed" in late["error"]
