"""Real Ray, with two jobs on one cluster and no variable: the daemon runs with --enable-jobs."""

import os
import re

import pytest

import traces
from harness import BIN, ROOT, eventually
from packages import python_with

pytestmark = pytest.mark.full

PLAIN_ROLES = ["BackgroundTrainer", "Rollout", "driver"]
RL_ROLES = ["AsyncRollout", "Rollout", "Trainer", "Trainer", "driver"]


@pytest.fixture(params=["this PyTorch", "all threads"])
def python(request):
    if request.param == "all threads":
        return request.getfixturevalue("serving_python")
    return python_with("ray", "ray[default]==2.61.0")


def start_cluster(site, python):
    site.env.update(RAY_USAGE_STATS_ENABLED="0", GLOO_SOCKET_IFNAME="lo")
    site.env["PATH"] = f"{python.parent}{os.pathsep}{site.env['PATH']}"
    assert site.spawn([python.with_name("ray"), "get-auth-token", "--generate"]).wait() == 0
    flags = ["--head", "--block", "--node-ip-address", "127.0.0.1", "--num-cpus", 1]
    flags += ["--temp-dir", site.folder / "ray", "--object-store-memory", 10**8]
    head = site.spawn([python.with_name("ray"), "start", *flags], env={"PYTHONUNBUFFERED": "1"})
    head.expect("will now block")


def start_driver(site, python, *words):
    return site.launch([python, ROOT / "tests/jobs/ray_rl.py", *words], env={"NPUD_ENABLE": None})


def iterations_in(rank):
    return [name for name in traces.names(rank["path"]) if name.startswith("iteration-")]


def test_two_jobs_are_listed_captured_and_analysed_by_themselves_and_by_role(closed_site, python):
    site = closed_site
    start_cluster(site, python)
    (site.folder / "code").mkdir()
    (site.folder / "code/empty.py").touch()
    rl = start_driver(site, python, "rl")
    plain = start_driver(site, python, "plain", site.folder / "code")
    rl.run(8)
    plain.run(8)
    processes = site.processes(8)
    key, other = (next(p["job"] for p in processes if p["pid"] == job.pid) for job in (rl, plain))
    assert [p["role"] for p in processes if p["job"] == key] == RL_ROLES
    assert [p["role"] for p in processes if p["job"] == other] == PLAIN_ROLES
    trainers = site.json("status", "--role", "trainer")["processes"]
    assert [(p["rank"], p["step"]) for p in trainers] == [(0, 16), (1, 16)]

    # One role of one job. Ray's folder for its code is temporary, so the trace is not in it.
    (rank,) = site.capture(plain, "--job", other, "--role", "Rollout", "--iterations", 2, run=2)
    assert iterations_in(rank) == ["iteration-8", "iteration-9"]
    assert os.path.dirname(rank["path"]) == str(site.folder / "profiling_result")
    os.remove(rank["path"])
    instead = site.json("nputrace", "--pids", plain.pid, "--iterations", 1)
    assert {each["job"] for each in instead["ranks"]} == {other}
    assert "its workers are selected instead" in instead["warnings"][0]
    site.ctl("cancel")

    # One whole iteration on all roles. They start early, so they hold the one before it too.
    whole = ["nputrace", "--job", key, "--steps-of", "driver", "--start-step", 9, "--iterations", 1]
    waiting = site.spawn([BIN / "npuctl", *whole, "--summary", "--id", "whole"])
    waiting.expect("recording")
    rl.run(2)
    site.daemon.expect("capture whole: ended")
    rl.run(1)  # Without a profiler of all threads, an idle worker stops at its next task.
    assert waiting.wait() == 0, waiting.output
    ranks = site.json("wait", "whole")["ranks"]
    assert [rank["role"] for rank in ranks] == RL_ROLES[:-1]
    for rank in ranks:
        expected = ["iteration-8", "iteration-9"] * (2 if rank["role"] == "Trainer" else 1)
        assert sorted(iterations_in(rank)) == sorted(expected), waiting.output
    summary = site.json("analyze", "summary", "profiling_result")
    assert [part["role"] for part in summary["roles"]] == RL_ROLES[:3]
    assert "--role" in site.ctl("analyze", "cluster", "profiling_result", code=1).stderr
    site.ctl("analyze", "cluster", "profiling_result", "--role", "trainer")

    # Workers that wait for their driver are idle, however long that takes.
    eventually(
        lambda: site.json("status", "--role", "Trainer")["processes"][0]["seconds_since_step"] > 11
    )
    workers = site.json("top", "--role", "Trainer,Rollout,AsyncRollout")["processes"]
    assert len(workers) == 5 and all(p["waits_for_work"] and not p["stalled"] for p in workers)
    (background,) = site.json("top", "--role", "BackgroundTrainer")["processes"]
    assert not background["waits_for_work"] and background["last_s"] >= 0.05
    answers = site.json("why", "--role", "Trainer")["jobs"]
    assert [(each["job"], each["roles"][0]["ranks"]) for each in answers] == [(key, [0, 1])]
    assert "Trainer: It waits for work" in answers[0]["headline"]
    assert {each["job"] for each in site.json("why")["jobs"]} == {key, other}
    assert "of AsyncRollout in " in site.ctl("stacks", "--role", "asyncrollout").stdout

    # Ray ends a job's workers when its driver leaves. That is no death.
    plain.finish()
    site.processes(5)
    (ended,) = site.json("why", "--job", other)["jobs"]
    assert ended["state"] == "ended" and "rank_died" not in str(ended), ended

    port = site.neighbour("tcp")
    port.prefix = site.prefix
    port = port.start_tcp_daemon("NO_CERTS")
    assert site.json("version", "--ray-address", "127.0.0.1:6379", "--port", port)["error"] is None


STREAMS = """
    import asyncio, ray, time
    @ray.remote(num_cpus=0)
    class Stream:
        def tokens(self):
            yield 1
            time.sleep(1000)
    @ray.remote(num_cpus=0)
    class AsyncStream:
        async def tokens(self):
            yield 1
            await asyncio.sleep(1000)
    ray.init("127.0.0.1:6379")
    actors = [Stream.remote(), AsyncStream.remote()]
    streams = [actor.tokens.remote() for actor in actors]
    ray.get([next(stream) for stream in streams])
    for i in iterations():
        pass
"""


def test_a_worker_inside_a_generator_is_at_work(closed_site):
    python = python_with("ray", "ray[default]==2.61.0")
    start_cluster(closed_site, python)
    closed_site.start_job(STREAMS, python=python, listed=3).run(1)
    workers = closed_site.json("status", "--role", "Stream,AsyncStream")["processes"]
    assert [(each["step"], each["waits_for_work"]) for each in workers] == [(0, False)] * 2


OWN_CLUSTER = """
    import ray, time, npushim
    @ray.remote(num_cpus=0)
    class Rollout:
        def generate(self, i):
            import torch
            with torch.profiler.record_function(f"iteration-{i}"):
                torch.ones(2) + 1
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8,
             _node_ip_address="127.0.0.1", _temp_dir=os.path.abspath("ray"))
    actors = [Rollout.remote(), Rollout.remote()]
    for i in iterations():
        ray.get([actor.generate.remote(i) for actor in actors])
        time.sleep(0.4)
        npushim.step()
"""


def test_work_at_the_very_start_of_an_iteration_is_captured_and_the_end_is_no_death(closed_site):
    site, python = closed_site, python_with("ray", "ray[default]==2.61.0")
    site.env["RAY_USAGE_STATS_ENABLED"] = "0"
    driver = site.start_job(OWN_CLUSTER, python=python, listed=0)
    driver.run(5)
    driver.run_freely()
    result = site.ctl("nputrace", "--steps-of", "driver", "--iterations", 1, code=None)
    step = re.search(r"waiting for step (\d+)", result.stderr)[1]
    ranks = site.json("wait")["ranks"]
    is_whole = all(f"iteration-{step}" in iterations_in(rank) for rank in ranks)
    # Other tests share the cores, so a rank may start late. It then has to say so.
    assert len(ranks) == 2 and (is_whole or "may lack the start" in result.stderr)
    summary = site.json("analyze", "summary", "profiling_result")
    assert [rank["rank"] for rank in summary["ranks"]] == [0, 1]
    for rank, analysed in zip(ranks, sorted(summary["ranks"], key=lambda each: each["path"])):
        assert len(analysed["steps"]) == rank["steps_captured"]

    driver.finish()
    site.processes(0)
    (ended,) = site.json("why")["jobs"]
    assert ended["state"] == "ended" and "rank_died" not in str(ended), ended
