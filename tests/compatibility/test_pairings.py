"""The released shim, daemon and client with today's, in every pairing."""

import hashlib
import itertools
from pathlib import Path

import pytest

import traces
from harness import free_port
from two_hosts import on_all

pytestmark = pytest.mark.full

AGES = ("old", "new")


@pytest.mark.parametrize(
    ("shim", "daemon", "client"),
    [
        pytest.param(*ages, id="{}_shim-{}_daemon-{}_client".format(*ages))
        for ages in itertools.product(AGES, repeat=3)
    ],
)
def test_status_capture_stacks_cancel_and_fetch(bare_site, versions, shim, daemon, client):
    site = bare_site
    site.bin = versions[client].bin
    versions[daemon].start_daemon(site)
    job = versions[shim].start_job(site, env={"RANK": "3"})
    job.run_until(2)
    (process,) = site.processes(1)
    assert [process[key] for key in ("pid", "rank", "step", "state")] == [job.pid, 3, 2, "idle"]

    flags = ["--id", "whole", "--start-step", 4, "--iterations", 2, "--record-shapes"]
    (rank,) = site.capture(job, *flags, run=5)
    assert (rank["state"], rank["start_step"], rank["steps_captured"]) == ("done", 4, 2)
    trace = Path(rank["path"])
    traces.assert_iterations(trace, [4, 5])
    assert "Input Dims" in trace.read_text() and rank["size_bytes"] == trace.stat().st_size

    (group,) = site.json("stacks")["groups"]
    assert [(rank["rank"], rank["step"]) for rank in group["ranks"]] == [(3, 7)]
    assert any(frame.startswith("may_run (") for frame in group["threads"][0]["frames"])

    (rank,) = site.json("nputrace", "--start-step", 1, "--iterations", 1, code=1)["ranks"]
    assert rank["state"] == "refused" and "has passed" in rank["error"]

    site.ctl("nputrace", "--id", "unwanted", "--start-step", 9, "--iterations", 1)
    assert site.json("cancel", "unwanted")["state"] == "cancelled"
    job.run_until(12)
    assert list(trace.parent.iterdir()) == [trace]

    # With the job and its file gone, only the descriptor that the shim handed over can serve.
    job.finish()
    content = trace.read_bytes()
    trace.unlink()
    (rank,) = site.json("fetch", "whole", "--output", "home")["ranks"]
    assert (site.folder / "home" / trace.name).read_bytes() == content
    assert rank["files"][0]["sha256"] == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("client", AGES)
def test_an_old_host_and_a_new_one_agree_on_a_step_under_tls(bare_site, versions, client):
    site = bare_site
    site.bin = versions[client].bin
    site.ctl("certs", "init", "--dir", "certs")
    hosts = [site.neighbour(age) for age in AGES]
    ports = []
    for host, age in zip(hosts, AGES):
        host.bin = versions[age].bin
        ports.append(host.start_tcp_daemon(site.folder / "certs"))
    env = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    jobs = on_all(
        [0, 1], lambda n: versions[AGES[n]].start_job(hosts[n], env={**env, "RANK": str(n)})
    )
    on_all(jobs, lambda job: job.run(2))

    cluster = ["--certs-dir", "certs", "--hostname", ",".join(f"127.0.0.1:{p}" for p in ports)]
    assert len({process["job"] for process in site.processes(2, *cluster)}) == 1
    armed = site.json("nputrace", *cluster, "--iterations", 2)
    (start,) = {rank["start_step"] for rank in armed["ranks"]}
    on_all(jobs, lambda job: job.run_until(start + 3))
    assert site.json("wait", *cluster)["state"] == "done"
    ranks = site.json("fetch", *cluster, "--output", "home")["ranks"]
    assert [rank["rank"] for rank in ranks] == [0, 1]
    for rank in ranks:
        traces.assert_iterations(site.folder / rank["path"], [start, start + 1])
