"""Real, unedited vLLM, with no variable: the daemon runs with --enable-jobs."""

import itertools
import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import traces
from harness import eventually
from vllm_server import VllmServer

pytestmark = pytest.mark.full

LAYOUTS = {
    "one_worker": ([], {}, ["scheduler", "worker"]),
    "tp2": (["-tp", 2], {}, ["scheduler", "worker", "worker"]),
    "one_process": ([], {"STANDIN_UNI": "1"}, ["worker"]),
}


def await_idle(site, seconds=0):
    def is_idle(process):
        return process["waits_for_work"] and (process["seconds_since_step"] or 0) >= seconds

    eventually(lambda: all(map(is_idle, site.json("status")["processes"])), "an idle server")


def check_prefill_of_first_prompt(site, server, workers):
    await_idle(site)
    armed = site.json("nputrace", "--iterations", 3)
    server.complete(37, 5, seed=1)
    ranks = site.json("wait", armed["id"])["ranks"]
    assert [(rank["role"], rank["rank"]) for rank in ranks] == [
        ("worker", i) for i in range(workers)
    ]
    for rank in ranks:
        decode = ["prefill 0 requests, 0 tokens; decode 1 requests, 1 tokens"]
        assert list(traces.inside_steps(rank["path"], "Batch: ").values()) == [
            ["prefill 1 requests, 37 tokens; decode 0 requests, 0 tokens"],
            decode,
            decode,
        ]
        assert all(
            traces.inside_steps(rank["path"], "aten::")[rank["start_step"] + i] for i in range(3)
        )
        assert not any("thread" in warning for warning in rank["warnings"])


def check_captures_under_load(site, server):
    is_over = threading.Event()

    def send_requests(seed):
        expected = server.complete(12, 8, seed)
        for _ in itertools.takewhile(lambda _: not is_over.is_set(), range(10_000)):
            assert server.complete(12, 8, seed) == expected

    with ThreadPoolExecutor() as pool:
        client = pool.submit(send_requests, 7)
        try:
            for turn in range(20):
                length = ["--iterations", 2] if turn % 2 else ["--duration-ms", 200]
                assert site.json("nputrace", *length, "--wait")["state"] == "done"
        finally:
            is_over.set()
        client.result()


def check_no_alarm(site, server, idle_s):
    site.ctl("nputrace", "--when-slower", 3, "--iterations", 1, "--id", "slower")
    for seed, length in enumerate([8] * 6 + [100] * 3 + [450] * 3):
        server.complete(length, 12, seed=100 + seed)
    await_idle(site, idle_s)
    assert not any(each["stalled"] or each["slow"] for each in site.json("top")["processes"])
    assert "idle" in site.ctl("top").stdout
    (answer,) = site.json("why")["jobs"]
    # Other tests share the cores, and their load is a real fault.
    faults = [each for each in answer["findings"] if each["cause"] != "cpu_contention"]
    assert not faults and {part["state"] for part in answer["roles"]} <= {"idle", "slow"}, answer
    assert "waits for work" in answer["headline"]
    assert site.json("rules")["rules"][0]["captures"] == 0
    site.ctl("cancel", "slower")


def check_stall_in_scheduler(site, server, role):
    (site.folder / "stall").touch()
    server.complete(8, 12, seed=200)

    def stalls():
        findings = site.json("why")["jobs"][0]["findings"]
        return [each for each in findings if "ask_quota_service" in str(each["where"])]

    (finding,) = eventually(stalls, "the stall")
    assert (finding["role"], finding["cause"]) == (role, "host_code")
    assert "is usual for its size" in finding["evidence"] and finding["lost_s"] > 1.5


@pytest.mark.parametrize("layout", LAYOUTS)
def test_vllm(closed_site, serving_python, layout):
    site, (flags, env, roles) = closed_site, LAYOUTS[layout]
    profiler = {"profiler": "torch", "torch_profiler_dir": str(site.folder / "own")}
    server = VllmServer(
        site, serving_python, *flags, "--profiler-config", json.dumps(profiler), env=env
    )
    processes = site.processes(len(roles))
    assert [each["role"] for each in processes] == roles
    assert len({each["job"] for each in processes}) == 1

    check_prefill_of_first_prompt(site, server, roles.count("worker"))
    check_no_alarm(site, server, 60 if layout == "one_worker" else 11)
    check_stall_in_scheduler(site, server, roles[0])
    check_captures_under_load(site, server)

    if layout == "one_worker":
        scheduler, worker = (each["pid"] for each in processes)
        instead = site.json("nputrace", "--pids", scheduler, "--duration-ms", 50, "--wait")
        assert instead["ranks"][0]["pid"] == worker and "--exact-pids" in instead["warnings"][0]
        assert "the job was idle" in str(instead["ranks"][0]["warnings"])
        above = site.json("nputrace", "--pids", server.child.pid, "--duration-ms", 50, "--wait")
        assert above["ranks"][0]["pid"] == worker and "--exact-pids" in above["warnings"][0]
        exact = ["nputrace", "--pids", server.child.pid, "--exact-pids", "--duration-ms", 50]
        assert site.json(*exact, "--wait")["ranks"][0]["pid"] == server.child.pid
        server.post("/start_profile")
        assert "its own profiler" in site.ctl("nputrace", "--iterations", 1, code=1).stdout
        server.complete(8, 2)
        server.post("/stop_profile")
        assert list((site.folder / "own").glob("*rank*.json*"))

    if layout == "tp2":
        os.kill(processes[2]["pid"], signal.SIGKILL)
        server.child.wait()
        death = site.json("why")["jobs"][0]["findings"][0]
        assert (death["cause"], death["role"], death["ranks"]) == ("rank_died", "worker", [1])
        return

    armed = site.json("nputrace", "--iterations", 1000)
    server.complete(8, 3)
    server.child.signal(signal.SIGTERM)
    for rank in site.json("wait", armed["id"], code=None)["ranks"]:
        assert rank["state"] in ("partial", "failed") and re.search("exited|died", rank["error"])
        assert rank["steps_captured"] == (3 if rank["path"] else 0), rank
    server.child.wait()
    assert "npushim:" not in server.child.output
    eventually(lambda: site.json("why")["jobs"][0]["state"] == "ended", "the end of the job")
    assert "rank_died" not in site.ctl("why", "--json").stdout
    assert " died " not in site.daemon.output


def test_an_exception_in_the_scheduler_is_the_only_death(closed_site, serving_python):
    server = VllmServer(closed_site, serving_python)
    (closed_site.folder / "fail").touch()
    with pytest.raises(AssertionError):
        server.complete(8, 2)
    server.child.wait()
    closed_site.processes(0)
    (death,) = closed_site.json("why")["jobs"][0]["findings"]
    assert death["role"] == "scheduler" and "LookupError: no such block" in death["summary"]
    assert death["where"][0].startswith("schedule_after_asking")
