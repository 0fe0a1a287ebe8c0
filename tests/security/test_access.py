"""Two users on one host, and where a request may make a job write."""

import json
import os
import re
from pathlib import Path

import pytest

import users
from dyno_jobs import start_plugin, start_poller
from harness import BIN, ROOT
from jobs import dyno_wire, shim_wire
from namespaces import isolate
from users import FIRST, SECOND


@pytest.fixture
def shared_host(bare_site, root):
    users.start_daemon(isolate(bare_site), "--enable-ipc-monitor")
    return bare_site


def test_neither_user_reaches_the_others_job_on_any_socket(shared_host):
    site = shared_host
    jobs = {uid: users.start_job(site, uid) for uid in (FIRST, SECOND)}
    site.processes(2)
    for uid, job in jobs.items():
        users.ctl(site, uid, "nputrace", "--iterations", 1, "--id", f"done{uid}")
        job.run(3)
        users.ctl(site, uid, "wait", f"done{uid}", "--fetch", f"home{uid}/copy")
        users.ctl(site, uid, "nputrace", "--iterations", 1, "--id", f"armed{uid}")
        users.ctl(site, uid, "nputrace", "--every", "1h", "--iterations", 1, "--id", f"rule{uid}")

    for uid, other in ((FIRST, SECOND), (SECOND, FIRST)):
        pid = jobs[other].pid
        key = next(each["job"] for each in site.processes(2) if each["pid"] == pid)
        for command in ("status", "top", "stacks", "captures", "rules"):
            shown = users.ctl(site, uid, command, "--json")
            assert str(uid) in shown and not re.search(rf'["a-z]{other}\b|"pid": {pid}\b', shown)
        for way, name in [([], "belongs to another user"), (["--port", 1778], "another user")]:
            for command in (["nputrace", "--iterations", 1], ["stacks"]):
                assert name in users.ctl(site, uid, *way, *command, "--pids", pid, code=1)
                users.ctl(site, uid, *way, *command, "--job", key, code=1)
            for words in (
                ["wait", f"done{other}"],
                ["fetch", f"done{other}", "--output", f"home{uid}/theft"],
                ["cancel", f"armed{other}"],
                ["cancel", f"rule{other}"],
            ):
                assert "there is no" in users.ctl(site, uid, *way, *words, code=1)
        assert (
            json.loads(users.ctl(site, uid, "--port", 1778, "status", "--json"))["processes"] == []
        )

        agent = users.start_agent(site, uid)
        request = dyno_wire.trace_request({"pids": [pid]}, ACTIVITIES_ITERATIONS=1)
        assert agent.evaluate(f"dyno_wire.call(1778, {request})")["processesMatched"] == []
        assert agent.evaluate(f"dyno_wire.Poller().poll(pid={pid})") == {}
        forged = ["report", "capture", f"armed{other}", "state", "done", "pid", pid]
        agent.evaluate(f"kept.append(shim_wire.connect('{site.runtime_dir}', 0))")
        agent.evaluate(f"kept[0].send(shim_wire.encode(*{forged}))")
        site.daemon.expect(f"capture armed{other}: pid {agent.pid} is done")
        agent.kill()
        site.processes(2)

    states = {each["id"]: each["state"] for each in site.json("captures")["captures"]}
    assert states == {f"{state}{uid}": state for state in ("done", "armed") for uid in jobs}
    assert [rule["state"] for rule in site.json("rules")["rules"]] == ["active"] * 2
    assert not list(site.folder.glob("home*/theft/*.json"))
    site.daemon.expect(f'request from {FIRST}: CancelCapture id: "armed{SECOND}"')
    site.daemon.expect("request from anonymous: dyno setKinetOnDemandRequest")


def test_a_user_cannot_pose_as_the_daemon(shared_host):
    site = shared_host
    agent = users.start_agent(site, SECOND)
    attempt = "exec('try: {}\\nexcept OSError as error: kept.append(error.strerror)') or kept.pop()"
    for name in ("jobs.sock", "control.sock"):
        assert "denied" in agent.evaluate(attempt.format(f'os.unlink("run/{name}")'))
    squat = r'socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).bind("\\0dynolog\\0")'
    assert "in use" in agent.evaluate(attempt.format(squat))

    # With the daemon gone, and its folder carelessly opened to all.
    site.daemon.kill()
    site.runtime_dir.chmod(0o777)
    (site.runtime_dir / "npud.lock").unlink()
    impostor = site.spawn([*users.acting_as(SECOND), users.program(site, "npud"), "--verbose"])
    impostor.expect("is ready")
    victim = users.start_job(site, FIRST)
    assert "belongs to another user" in users.ctl(site, FIRST, "status", code=4)
    users.ctl(site, SECOND, "nputrace", "--iterations", 1, "--pids", victim.pid, code=1)
    own = users.start_job(site, SECOND)
    impostor.expect(f"pid {own.pid} of {SECOND} joined")
    assert f"pid {victim.pid} of" not in impostor.output


def test_every_kind_of_request_is_logged_with_its_caller(bare_site):
    site = bare_site
    port = site.start_tcp_daemon("NO_CERTS")
    site.capture(site.start_job(), "--iterations", 1, "--job-id", 0, "--id", "a", run=3)
    site.ctl("nputrace", "--every", "1h", "--iterations", 1, "--log-file", "x\nforged line")
    for words in (
        "version",
        "stacks",
        "why",
        "captures",
        "rules",
        "fetch --output home",
        "cancel a",
    ):
        site.ctl(*words.split(), code=None)
    site.ctl("npu-monitor", "--npu-monitor-start", code=1)
    site.ctl("nputrace", "--iterations", 1, "--require-all")
    two_names = f"localhost:{port},127.0.0.1:{port}"
    site.ctl("nputrace", "--iterations", 1, "--hostname", two_names, code=None)
    schema = (ROOT / "proto/npud/v1/npud.proto").read_text()
    for method in re.findall(r"^  rpc (\w+)", schema, re.MULTILINE):
        site.daemon.expect(rf"request from \w+: {method}\b")
    assert "\nforged" not in site.daemon.output


def refusal(site, *flags):
    return site.json("nputrace", "--iterations", 1, *flags, code=1)["ranks"][0]["error"]


def test_output_roots_confine_a_shim(bare_site):
    site = bare_site
    (site.folder / "real").mkdir()
    (site.folder / "root").symlink_to("real")
    (site.folder / "real" / "exit").symlink_to("..")
    site.start_daemon("--output-root", site.folder / "root", "--output-root", "/absent")
    job = site.start_job()
    for path in ("profiling_result", "root/../x", "root/exit/x", "real2", "real /x", site.folder):
        assert f"only under {site.folder}/real or /absent" in refusal(site, "--log-file", path)
    assert {path.name for path in site.folder.iterdir() if path.is_dir()} == {"real", "root", "run"}
    for path in ("root/a", site.folder / "real"):
        (rank,) = site.capture(job, "--iterations", 1, "--log-file", path, run=3)
        assert site.folder / "real" in Path(rank["path"]).parents
    assert site.spawn([BIN / "npud", "--output-root", "relative"]).wait() == 2


def test_output_roots_confine_what_cannot_check_for_itself(bare_site, root):
    site, allowed = isolate(bare_site), bare_site.folder / "allowed"
    allowed.mkdir()
    os.symlink("..", allowed / "exit")
    site.start_daemon("--enable-ipc-monitor", "--output-root", allowed)
    old_shim = shim_wire.connect(site.runtime_dir, 0)
    assert "allows output only under" in refusal(site, "--log-file", "allowed")
    assert "allows output only under" in refusal(site, "--log-file", allowed / "..")
    site.spawn([BIN / "npuctl", "nputrace", "--iterations", 1, "--log-file", allowed])
    assert shim_wire.decode(old_shim.recv(9999))["option.log_file"] == str(allowed)
    old_shim.close()
    site.processes(0)

    poller = start_poller(site)
    site.processes(1)
    site.ctl("nputrace", "--iterations", 1, "--log-file", allowed / "exit", code=None)
    assert "allows output only under" in site.json("wait", code=1)["ranks"][0]["error"]
    poller.kill()
    site.processes(0)
    start_plugin(site)
    monitor = ["npu-monitor", "--npu-monitor-start", "--log-file", "/tmp"]
    assert "allows output only under" in site.ctl(*monitor, code=1).stderr


@pytest.mark.full
def test_an_admins_cancel_of_its_own_id_leaves_another_users_alone(bare_site, root):
    site = bare_site
    users.start_daemon(site)
    users.start_job(site, FIRST)
    (process,) = site.processes(1)
    capture, rule = ["nputrace", "--iterations", 1, "--id"], ["--every", "9h"]
    users.ctl(site, FIRST, *capture, "x", *rule)
    site.ctl(*capture, "x")
    assert site.json("cancel", "x")["state"] == "cancelled"
    assert [each["state"] for each in site.json("rules")["rules"]] == ["active"]

    site.ctl(*capture, "y", *rule)
    users.ctl(site, FIRST, *capture, "y", "--pids", process["pid"])
    assert site.json("cancel", "y")["rule"]["state"] == "cancelled"
    assert site.processes(1)[0]["state"] == "armed"
