"""Past a limit comes a refusal that names it, and other callers notice nothing."""

import socket
import subprocess

import pytest

import users
from harness import BIN, eventually
from jobs import dyno_wire, shim_wire
from tls import client_context
from users import FIRST, SECOND


def test_request_rate(bare_site, root):
    site = bare_site
    users.start_daemon(site, "--max-request-rate", 1, "--certs-dir", "NO_CERTS", "--port", 0)
    port = site.daemon.expect(r"listening on 127.0.0.1:(\d+)")[1]
    refusal = eventually(lambda: dyno_wire.call(port, {"fn": "getStatus"}).get("error"))
    assert "anonymous is over npud's limit of 1 requests per second" in refusal
    assert "--max-request-rate" in eventually(lambda: site.ctl("status", code=None).stderr)
    users.ctl(site, FIRST, "status")
    site.daemon.expect("refused root: over --max-request-rate")
    eventually(lambda: site.ctl("status", code=None).returncode == 0, "the rate to allow one more")


def test_local_connections(bare_site, root):
    site = bare_site
    users.start_daemon(site, "--max-connections", 3)
    hog = users.start_agent(site, FIRST)
    hog.evaluate("kept.extend(socket.socket(socket.AF_UNIX) for _ in range(200))")
    hog.evaluate("[each.connect('run/control.sock') for each in kept]")
    assert "limit of 3 connections" in users.ctl(site, FIRST, "status", code=1)
    users.ctl(site, SECOND, "status")
    hog.evaluate("kept[0].close()")
    users.ctl(site, FIRST, "status")


def test_connections_under_tls(bare_site):
    site = bare_site
    site.ctl("certs", "init", "--dir", "ca")
    site.ctl("certs", "issue", "--dir", "ca", "--user", "other", "--output", "other")
    port = site.start_tcp_daemon("ca", "--max-connections", 1)
    site.start_job()
    site.ctl("nputrace", "--iterations", 1)
    site.spawn([BIN / "npuctl", "wait", "--certs-dir", "ca", "--port", port])
    site.daemon.expect("CN=npuctl: WatchCapture")
    refused = site.ctl("status", "--certs-dir", "ca", "--port", port, code=1)
    assert "limit of 1 connections" in refused.stderr
    silent = [socket.create_connection(("127.0.0.1", port)) for _ in range(50)]
    site.ctl("status", "--certs-dir", "other", "--port", port)
    for connection in silent:
        connection.close()


def test_a_full_port_says_so_and_refused_connections_take_no_place(bare_site):
    site = bare_site
    site.ctl("certs", "init", "--dir", "ca")
    port = site.start_tcp_daemon("ca", "--max-connections", 1)
    site.start_job()
    site.ctl("nputrace", "--iterations", 1)
    waiters = []
    for name in "abcd":
        site.ctl("certs", "issue", "--dir", "ca", "--user", name, "--output", name)
        waiters.append(site.spawn([BIN / "npuctl", "wait", "--certs-dir", name, "--port", port]))
        site.daemon.expect(f"CN={name}: WatchCapture")
    status = ["status", "--certs-dir", "ca", "--port", port]
    assert "port is at its limit of 4 connections" in site.ctl(*status, code=1).stderr
    reply = dyno_wire.call(port, {"fn": "getStatus"}, client_context(site.folder / "ca"))
    assert "port is at its limit" in reply["error"]
    context = client_context(site.folder / "a", "h2")
    refused = [
        context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="::1")
        for _ in range(8)
    ]
    waiters[-1].kill()
    eventually(lambda: site.ctl(*status, code=None).returncode == 0, "a free place")
    for connection in refused:
        connection.close()


def test_processes_of_one_user(bare_site, root):
    site = bare_site
    users.start_daemon(site, "--max-processes", 2)
    held = [shim_wire.connect(site.runtime_dir, rank) for rank in range(2)]
    late = site.start_job(listed=0)
    site.daemon.expect("refused a process of root: over --max-processes")
    assert "raise npud's --max-processes" in site.ctl("status").stdout
    late.run(2)
    other = users.start_job(site, FIRST)
    site.processes(3)
    assert "--max-processes" not in users.ctl(site, FIRST, "status")
    held.pop().close()
    eventually(lambda: late.pid in [each["pid"] for each in site.json("status")["processes"]])
    other.finish()
    assert site.daemon.output.count("over --max-processes") == 1


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [
        ((1 << 30).to_bytes(4, "little"), "over the limit of 1048576"),
        (dyno_wire.frame("[" * 500_000), "nested more than 10 deep"),
    ],
    ids=["size", "nesting"],
)
def test_frames(bare_site, sent, complaint):
    port = bare_site.start_tcp_daemon("NO_CERTS")
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(sent)
        assert complaint in dyno_wire.read_frame(connection)
    bare_site.ctl("status", "--port", port)


def test_a_log_that_no_one_reads_holds_nothing_up(bare_site):
    words = [BIN / "npud", "--certs-dir", "NO_CERTS", "--port", "0"]
    with subprocess.Popen(words, env=bare_site.env, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            line = next(line for line in daemon.stderr if "listening on" in line)
            port = line.split("127.0.0.1:")[1].split()[0]
            for _ in range(300):
                assert "not a function" in dyno_wire.call(port, {"fn": "x" * 900})["error"]
            daemon.terminate()
            assert daemon.wait(60) == 0
        finally:
            daemon.kill()
