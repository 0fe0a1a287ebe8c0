"""Several hosts: the same steps on all of them, and the truth when one fails."""

import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import namespaces
import traces
from harness import BIN, TRAINING_LOOP, eventually, free_port

CLUSTER = ["--certs-dir", "certs", "--hostname", "10.77.0.[1-4]"]


def issue_for(certs, folder, address):
    folder.mkdir()
    shutil.copy(certs / "ca.crt", folder)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout server.key -out server.crt"
    extensions = [
        f"subjectAltName=IP:{address}",
        "basicConstraints=CA:false",
        "keyUsage=digitalSignature",
    ]
    words = [
        *request.split(),
        "-subj",
        f"/CN={address}",
        "-CA",
        certs / "ca.crt",
        "-CAkey",
        certs / "ca.key",
    ]
    subprocess.run(
        ["openssl", *words, *(w for e in extensions for w in ("-addext", e))],
        cwd=folder,
        check=True,
        capture_output=True,
    )


def start_ranks(hosts, source=TRAINING_LOOP, **env):
    def start(rank):
        return hosts[rank].start_job(
            source, env={"RANK": str(rank), "WORLD_SIZE": str(len(hosts)), **env}
        )

    with ThreadPoolExecutor(len(hosts)) as pool:
        return list(pool.map(start, range(len(hosts))))


def run_together(jobs, count):
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(lambda job: job.run(count), jobs))


@pytest.fixture
def cluster(bare_site, root):
    hosts = namespaces.network(bare_site, 4)
    bare_site.ctl("certs", "init", "--dir", "certs")
    for n, host in enumerate(hosts, 1):
        issue_for(bare_site.folder / "certs", host.folder / "certs", f"10.77.0.{n}")
        host.start_daemon("--certs-dir", "certs")
    return hosts, start_ranks(
        hosts, MASTER_ADDR="10.77.0.1", MASTER_PORT="29500", GLOO_SOCKET_IFNAME="eth0"
    )


def test_four_hosts_capture_the_same_steps_and_send_them_home(bare_site, cluster):
    _, jobs = cluster
    run_together(jobs, 2)
    for job in jobs:
        job.run_freely()
    for attempt in range(5):
        result = bare_site.json(
            "nputrace", *CLUSTER, "--iterations", 3, "--fetch", f"home{attempt}"
        )
        (start,) = {rank["start_step"] for rank in result["ranks"]}
        assert [rank["rank"] for rank in result["fetched"]["ranks"]] == [0, 1, 2, 3]
        for rank in result["fetched"]["ranks"]:
            traces.assert_iterations(bare_site.folder / rank["path"], range(start, start + 3))
    manifest = json.loads((bare_site.folder / f"home4/{result['id']}.manifest").read_text())
    assert len(manifest["hosts"]) == 4
    # They share one clock here, so the true offset is 0.
    assert all(
        abs(host["clock_offset_ns"]) <= host["clock_error_ns"] + 1 for host in manifest["hosts"]
    )

    three = [*CLUSTER[:-1], "10.77.0.[1-3]", "--iterations", 1]
    assert bare_site.json("nputrace", *three, "--wait")["missing_ranks"][0]["ranks"] == [3]
    refused = bare_site.json("nputrace", *three, "--require-all", code=1)
    assert {(rank["state"], rank["path"]) for rank in refused["ranks"]} == {("cancelled", None)}


@pytest.mark.full
def test_a_dead_daemon_rank_and_link_each_get_a_truthful_result(bare_site, cluster):
    hosts, jobs = cluster
    flags = ["--start-step", 2, "--iterations", 3, "--wait", "--json"]
    client = bare_site.spawn([BIN / "npuctl", "nputrace", *CLUSTER, *flags])
    client.expect("4 ranks armed")
    run_together(jobs, 3)
    client.expect("4 ranks running, 1 of 3")
    hosts[1].daemon.kill()
    jobs[2].kill()
    namespaces.run(bare_site, "ip link set link4 down")
    jobs[0].send("quit")
    assert client.wait() == 3
    result = json.JSONDecoder().raw_decode(client.output[client.output.index("{") :])[0]
    states = [(rank["state"], rank["unconfirmed"]) for rank in result["ranks"]]
    assert states == [("partial", False), ("running", True), ("failed", False), ("running", True)]
    assert sorted(error["host"] for error in result["host_errors"]) == ["10.77.0.2", "10.77.0.4"]
    assert traces.inside_steps(result["ranks"][0]["path"])[2] == ["2"]


@pytest.fixture
def pair(bare_site):
    """Two daemons on loopback, and the flags that reach both."""
    hosts = [bare_site.neighbour(name) for name in "ab"]
    return hosts, [
        "--hostname",
        ",".join(f"127.0.0.1:{host.start_tcp_daemon('NO_CERTS')}" for host in hosts),
    ]


def test_slow_ranks_start_at_once_and_replicas_each_at_their_own_step(bare_site, pair):
    hosts, flags = pair
    jobs = [
        host.start_job(env={"RANK": str(rank), "SLURM_JOB_ID": "9"})
        for rank, host in enumerate(hosts)
    ]
    jobs[0].run(1)  # The other is still inside that step.
    armed = bare_site.json("nputrace", *flags, "--iterations", 1, "--id", "once")
    assert [rank["start_step"] for rank in armed["ranks"]] == [2, 2]
    for job in jobs:
        job.run_until(4)
    for _ in range(2):
        again = bare_site.json("nputrace", *flags, "--iterations", 1, "--id", "once", "--wait")
        for rank in again["ranks"]:
            traces.assert_iterations(rank["path"], [2])
    assert len(list(bare_site.folder.glob("*/profiling_result/*"))) == 2

    jobs[1].run_until(3000)
    apart = bare_site.json("nputrace", *flags, "--iterations", 1)
    assert [rank["start_step"] for rank in apart["ranks"]] == [5, 3001]
    assert "do not run in lockstep" in apart["warnings"][0]


def test_require_all_arms_everywhere_or_nowhere(bare_site, pair):
    hosts, flags = pair
    jobs = [host.start_job() for host in hosts]
    jobs[1].run(5)
    request = ["nputrace", "--iterations", 1, "--require-all"]
    result = bare_site.json(*request, *flags, "--start-step", 3, code=1)
    assert sorted(rank["state"] for rank in result["ranks"]) == ["cancelled", "refused"]
    assert (
        bare_site.json(*request, flags[0], f"{flags[1]},127.0.0.1:{free_port()}", code=1)["ranks"]
        == []
    )
    assert [process["state"] for process in bare_site.json("status", *flags)["processes"]] == [
        "idle"
    ] * 2
    result = bare_site.json(*request, *flags)
    assert sorted(rank["start_step"] for rank in result["ranks"]) == [1, 6]
    assert "2 unrelated jobs" in result["warnings"][0]


def test_silent_hosts_are_named(bare_site):
    silent = [socket.create_server(("127.0.0.1", 0)) for _ in range(40)]
    names = [f"127.0.0.1:{server.getsockname()[1]}" for server in silent]
    hosts = ",".join([*names, f"127.0.0.1:{bare_site.start_tcp_daemon('NO_CERTS')}"])
    result = bare_site.json("version", "--hostname", hosts, code=3)
    assert [error["host"] for error in result["host_errors"]] == names
    assert len(result["daemons"]) == 1


HOST_FILE = """# Ours
localhost slots=8 max_slots=8
root@127.0.0.1:4   # MPICH counts slots so
LOCALHOST slots = 2
"""


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.upper().replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_host_files_as_people_save_them(bare_site, save):
    port = bare_site.start_tcp_daemon("NO_CERTS")
    Path(bare_site.folder / "hosts").write_bytes(save(HOST_FILE))
    daemons = bare_site.json("version", "--hostfile", "hosts", "--port", port)["daemons"]
    assert [daemon["host"] for daemon in daemons] == ["localhost", "127.0.0.1"]
    Path(bare_site.folder / "hosts").write_bytes(save("a\nb/c\n"))
    assert "hosts, line 2" in bare_site.ctl("version", "--hostfile", "hosts", code=2).stderr


def test_a_thousand_ranks_fit_a_screen(site):
    source = """
        from shim_wire import connect, encode
        shims = [connect(os.environ["NPUD_RUNTIME_DIR"], rank) for rank in range(1000)]
        may_run(0)
        for rank, shim in enumerate(shims):
            shim.recv(9000)
            state = ["armed", "start_step", 9] if rank < 900 else ["refused", "error", f"at step {rank}"]
            shim.send(encode("report", "capture", "big", "state", *state))
        may_run(1)
    """
    job = site.start_job(source, prelude="import os\nfrom leash import may_run", listed=1000)
    assert len(site.ctl("status").stdout.splitlines()) == 2
    job.send("more", 1)
    result = site.ctl("nputrace", "--start-step", 9, "--iterations", 2, "--id", "big", code=3)
    assert len((result.stdout + result.stderr).splitlines()) <= 30
    assert "0-899" in result.stdout and "at step 900" in result.stdout


def test_a_capture_that_a_restarted_daemon_has_rebuilt_is_still_the_newest(bare_site):
    site = bare_site
    first, second = site.neighbour("a"), site.neighbour("b")
    ports = [host.start_tcp_daemon("NO_CERTS") for host in (first, second)]
    for host, name in ((first, "older"), (second, "newer")):
        host.capture(host.start_job(), "--iterations", 1, "--id", name, run=2)
    (before,) = second.json("captures")["captures"]
    second.daemon.kill()
    ports[1] = second.start_tcp_daemon("NO_CERTS")
    (after,) = eventually(lambda: second.json("captures")["captures"])
    assert after["created_unix_ms"] == before["created_unix_ms"]
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    assert site.json("wait", "--hostname", hosts)["id"] == "newer"
