"""npuctl top, and the metrics."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import socket
import struct
import subprocess
import termios
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest

from harness import BIN, PATIENCE_S, ROOT, eventually, free_port
from jobs import shim_wire
from packages import debian_programs

PRELUDE = "import time, npushim\nfrom leash import iterations\nnpushim.init()"
LOOP = """
    pause = 0.01
    for i in iterations():
        time.sleep(pause)
        npushim.step()
"""
ODD_JOB = {"MASTER_ADDR": 'a"b\\c', "MASTER_PORT": "1", "RANK": "0", "WORLD_SIZE": "1"}


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
        return page.read().decode()


def start_with_metrics(site):
    site.ctl("certs", "init", "--dir", "certs", "--days", 10)
    port = site.start_tcp_daemon("certs", "--metrics-port", 0)
    return port, site.daemon.expect(r"metrics are at (http://127.0.0.1:\d+/metrics)")[1]


def test_top_puts_stalled_and_slow_ranks_first(site):
    steady, slow, stalled = (site.start_job(LOOP, prelude=PRELUDE, listed=n) for n in (1, 2, 3))
    stalled.run(5)
    steady.evaluate("globals().update(pause=0.2)")
    steady.run_freely()
    slow.run(30)
    eventually(lambda: site.json("top")["processes"][0]["stalled"], "the stall")
    slow.evaluate("globals().update(pause=0.3)")
    slow.run(6)
    ranks = site.json("top")["processes"]
    assert [(rank["pid"], rank["stalled"], rank["slow"]) for rank in ranks] == [
        (stalled.pid, True, False),
        (slow.pid, False, True),
        (steady.pid, False, False),
    ]
    assert (ranks[1]["step"], len(ranks[1]["latest_s"])) == (36, 32)
    assert 0.01 <= ranks[1]["median_s"] < 0.3 <= ranks[1]["last_s"] <= ranks[1]["p99_s"]
    assert re.search(r"STALLED\n.*SLOW [\d.]+x\n.* ok\n", site.ctl("top", "--once").stdout)


@pytest.mark.parametrize(("columns", "leave"), [(40, "q"), (160, signal.SIGINT)])
def test_top_fits_its_terminal_and_gives_it_back(site, columns, leave):
    site.start_job(LOOP, prelude=PRELUDE).run(30)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 20, columns, 0, 0))
    modes = termios.tcgetattr(theirs)
    env = {**site.env, "TERM": "xterm"}
    shown = b""

    def read_until(pattern):
        nonlocal shown
        deadline = time.monotonic() + PATIENCE_S
        while not re.search(pattern, shown, re.DOTALL):
            assert select.select([ours], [], [], max(0, deadline - time.monotonic()))[0], shown
            assert time.monotonic() < deadline, shown
            shown += os.read(ours, 65536)

    with subprocess.Popen([BIN / "npuctl", "top"], env=env, stdin=theirs, stdout=theirs) as top:
        try:
            read_until(rb"STATE.*\x1b\[J")
            for key, answer in ((b"w", rb" made \d+ steps"), (b"s", rb"may_run \(")):
                os.write(ours, key)
                read_until(answer + rb".*back")
            os.write(ours, b"q") if leave == "q" else top.send_signal(leave)
            read_until(rb"\x1b\[\?1049l")
            assert top.wait(PATIENCE_S) == (0 if leave == "q" else 130)
        finally:
            top.kill()
    lines = re.sub(r"\x1b\[H", "\n", shown.decode())
    lines = re.sub(r"\x1b\[[?\d]*\w", "", lines).splitlines()
    assert max(map(len, lines)) <= columns
    assert any("RECENT" in line for line in lines) == (columns == 160)
    assert termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)


def test_metrics_count_what_happened_and_a_silent_client_delays_no_one(bare_site):
    site = bare_site
    port, url = start_with_metrics(site)
    site.ctl("nputrace", "--iterations", 1, code=1)
    site.ctl("--port", port, "--hostname", "127.0.0.1", "status", code=4)
    job = site.start_job(
        env=ODD_JOB | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    )
    job.run(2)
    site.capture(job, "--iterations", 1, run=3)
    address = ("127.0.0.1", urllib.parse.urlsplit(url).port)
    silent = [socket.create_connection(address) for _ in range(20)]
    lines = [line for line in get(url).splitlines() if not line.startswith("#")]
    samples = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}
    key = site.processes(1)[0]["job"]
    expected = {
        f'npud_rank_steps_total{{job_key="{key}",rank="0"}}': 5,
        'npud_captures_total{outcome="done"}': 1,
        'npud_captures_total{outcome="failed"}': 0,
        'npud_refusals_total{what="request"}': 1,
        'npud_refusals_total{what="connection"}': 1,
    }
    assert samples.items() >= expected.items()
    for name in ("ca.crt", "server.crt"):
        expiry = samples[f'npud_certificate_expiry_timestamp_seconds{{file="{name}"}}']
        assert round((expiry - time.time()) / 86400) == 10
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get(url + "x")
    site.daemon.signal(signal.SIGTERM)
    assert site.daemon.wait() == 0
    for connection in silent:
        connection.close()


@pytest.mark.full
def test_prometheus_scrapes_the_metrics_and_the_example_rules_fire(bare_site):
    if not debian_programs(["prometheus", "promtool"], ["prometheus"]):
        pytest.skip("Prometheus cannot be installed here")
    site = bare_site
    _, url = start_with_metrics(site)
    site.start_job(LOOP, prelude=PRELUDE, env=ODD_JOB).run(30)
    rules = ROOT / "examples" / "npud.rules.yml"
    subprocess.run(["promtool", "check", "metrics"], input=get(url), text=True, check=True)
    subprocess.run(["promtool", "check", "rules", rules], check=True)
    target = {"targets": [urllib.parse.urlsplit(url).netloc]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "npud", "static_configs": [target]}],
    }
    (site.folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    site.spawn(["prometheus", *flags, f"--web.listen-address={address}"]).expect("is ready")

    def query(text):
        page = get(f"http://{address}/api/v1/query?query={urllib.parse.quote(text)}")
        return json.loads(page)["data"]["result"]

    (steps,) = eventually(lambda: query("npud_rank_steps_total"), "a scrape")
    assert (steps["metric"]["job_key"], steps["value"][1]) == (site.processes(1)[0]["job"], "30")
    for alert in ("CertificateExpiring", "TrainingStalled"):
        eventually(lambda alert=alert: query(f'ALERTS{{alertname="{alert}"}}'), alert)


def test_metrics_have_a_bounded_number_of_ranks(bare_site):
    _, url = start_with_metrics(bare_site)
    shims = [shim_wire.connect(bare_site.runtime_dir, rank) for rank in range(2050)]
    page = get(url)
    assert page.count("npud_rank_steps_total{") == 2048 and "\nnpud_ranks_omitted 2\n" in page
    for shim in shims:
        shim.close()
