"""Long runs under faults and load. scripts/soak.sh runs them, and shows what they print."""

import os
import re
import signal
import socket
import sys
import time
from pathlib import Path

from chaos import with_every_fault
from harness import ROOT, eventually
from packages import python_with
from tls import client_context

JOBS = ROOT / "tests" / "jobs"


def usage(daemon):
    """Resident kilobytes, and descriptors."""
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]), len(os.listdir(f"/proc/{daemon.pid}/fd"))


def usage_at_rest(site):
    """Once the log has been read, and the daemon has had its second to give memory back."""
    seen = site.daemon.output.count("no-such-capture")
    site.ctl("cancel", "no-such-capture", code=1)
    eventually(lambda: site.daemon.output.count("no-such-capture") > seen, "the log")
    site.ctl("status")
    time.sleep(2)
    return usage(site.daemon)


def assert_flat(what, samples):
    print(f"\n{what}: kB and descriptors {samples}")
    assert samples[-1][0] <= samples[0][0] + 1024 and samples[-1][1] <= samples[0][1] + 4


def test_1000_captures_among_faults(bare_site, root):
    seed = int(os.environ.get("NPUD_SOAK_SEED", "1"))
    with with_every_fault(bare_site, seed) as chaos:
        for number in range(int(os.environ.get("NPUD_SOAK_CAPTURES", "1000"))):
            chaos.capture(f"c{number}")
    print(f"\nseed {seed}: faults {dict(chaos.faults)}; ranks {dict(chaos.outcomes)}")
    print(f"the job got all {chaos.exceptions} exceptions of its signal handlers")
    assert chaos.outcomes["done"] > 0 and chaos.exceptions > 0


def test_1024_processes_on_one_daemon(site):
    swarm = site.spawn([sys.executable, JOBS / "swarm.py", 1024])
    site.processes(1024)

    def all_are_at(step):
        assert "a process ended" not in swarm.output
        return {each["step"] for each in site.json("status")["processes"]} == {step}

    armed = site.json("nputrace", "--start-step", 2, "--iterations", 1, "--activities", "CPU")
    assert [rank["state"] for rank in armed["ranks"]] == ["armed"] * 1024
    for step in (2, 3):
        os.killpg(swarm.pid, signal.SIGUSR1)
        eventually(lambda step=step: all_are_at(step))
    ranks = site.json("wait", "--fetch", "home")["ranks"]
    assert [rank["state"] for rank in ranks] == ["done"] * 1024
    assert len(list(site.folder.glob("home/*.json"))) == 1024
    print(f"\n1,024 processes done and fetched: kB and descriptors {usage(site.daemon)}")


def test_memory_is_flat_over_100000_requests(bare_site):
    site = bare_site
    site.start_daemon("--state-dir", "state", "--max-request-rate", 1_000_000)
    site.spawn([sys.executable, JOBS / "obedient_shims.py", site.runtime_dir]).expect("connected")
    caller = [python_with("grpcio", "grpcio"), JOBS / "many_requests.py"]
    samples = []
    # The first round fills the history of 1,000 captures, and is the baseline.
    for _ in range(11):
        child = site.spawn([*caller, site.runtime_dir / "control.sock", 10_000])
        assert child.wait() == 0, child.output
        samples.append(usage_at_rest(site))
    assert_flat("after each 10,000 requests", samples)


def test_memory_is_flat_after_1000_connections(bare_site):
    site = bare_site
    site.ctl("certs", "init", "--dir", "ca")
    port = site.start_tcp_daemon("ca")
    context = client_context(site.folder / "ca", "h2")

    def connect(kind):
        if kind == "tls":
            plain = socket.create_connection(("127.0.0.1", port))
            connection = context.wrap_socket(plain, server_hostname="localhost")
        else:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(f"{site.runtime_dir}/control.sock")
        assert connection.recv(9)
        return connection

    samples = []
    # 250 are open at a time, and the first 250 are the baseline.
    for _ in range(5):
        for connection in [connect(kind) for kind in ("tls", "local") * 125]:
            connection.close()
        site.ctl("status")
        eventually(
            lambda: site.ctl("status", "--certs-dir", "ca", "--port", port)
            and usage(site.daemon)[1] < 30
        )
        samples.append(usage_at_rest(site))
    assert_flat("after each 250 connections", samples)


def test_10_million_samples_under_churn(site):
    """In ten processes, so that the interpreter also exits ten times under the sampler."""
    for _ in range(10):
        job = site.spawn([sys.executable, JOBS / "frame_churn.py", 1_000_000])
        assert job.wait() == 0 and job.output.startswith("survived"), job.output
