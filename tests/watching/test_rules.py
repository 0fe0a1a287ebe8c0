"""Standing rules, and the state file that keeps them."""

import contextlib
import json
import signal
import socket
import sqlite3
import ssl
import struct

import pytest

from harness import BIN, eventually
from two_hosts import on_all, start_gloo_ranks, start_two_hosts

# Steps take 5 ms and more, with a pause at every 100th. `extra` slows a rank down.
PACED_LOOP = """
    import time
    model, optimizer = make_model()
    extra = 0
    for i in iterations():
        time.sleep(0.005 + extra + (0.2 if i % 100 == 99 else 0))
        backward(model, i)
        optimizer.step()
"""


def captures(site, *flags):
    return site.json(*flags, "captures")["captures"]


def restart(site, *flags, stop=signal.SIGTERM):
    site.daemon.signal(stop)
    assert site.daemon.wait() == (0 if stop == signal.SIGTERM else -stop), site.daemon.output
    site.start_daemon("--state-dir", "state", *flags)


@pytest.mark.full
def test_a_rank_that_starts_to_sleep_makes_one_capture_and_checkpoints_make_none(bare_site):
    site = bare_site
    hosts, cluster = start_two_hosts(site)
    jobs = start_gloo_ranks(hosts, PACED_LOOP)
    # The factor leaves room for a machine that is busy with other tests.
    flags = ["--when-slower", 6, "--iterations", 5, "--cooldown", "1s", "--id", "slow"]
    site.ctl(*cluster, "nputrace", *flags, "--log-file", site.folder / "out")
    on_all(jobs, lambda job: job.run(2000))
    assert captures(site, *cluster) == []

    jobs[2].evaluate("globals().update(extra=0.4)")
    on_all(jobs, lambda job: job.run_freely())
    eventually(lambda: captures(site, *cluster), "the rule to fire")
    result = site.json(*cluster, "wait", "slow-1")
    assert [(rank["rank"], rank["state"]) for rank in result["ranks"]] == [
        (rank, "done") for rank in range(4)
    ]
    (start,) = {rank["start_step"] for rank in result["ranks"]}
    assert "times the usual" in result["reason"]
    assert site.json("analyze", "cluster", "-d", "out")["slow_ranks"] == [2]

    on_all(jobs, lambda job: job.run_until(start + 30))
    assert [capture["id"] for capture in captures(site, *cluster)] == ["slow-1"]
    (rule,) = site.json(*cluster, "rules")["rules"]
    assert (rule["captures"], rule["state"], rule["firing_error"]) == (1, "active", None)


@pytest.mark.full
def test_a_wait_in_every_other_step_makes_one_capture(site):
    job = site.start_job(PACED_LOOP.replace("+ extra +", "+ extra * (i % 2) +"))
    flags = ["--when-slower", 6, "--iterations", 2, "--cooldown", "1s", "--id", "uneven"]
    site.ctl("nputrace", *flags)
    job.run(300)
    job.evaluate("globals().update(extra=0.4)")
    job.run(60)
    assert site.json("top")["processes"][0]["slow"]
    job.run_freely()
    eventually(lambda: captures(site), "the rule to fire")
    result = site.json("wait", "uneven-1")
    assert "times the usual" in result["reason"]
    job.run_until(result["ranks"][0]["start_step"] + 20)
    assert [capture["id"] for capture in captures(site)] == ["uneven-1"]


@pytest.mark.full
def test_a_cool_down_holds_back_only_the_rule_that_has_it(site):
    job = site.start_job(PACED_LOOP)
    flags = ["nputrace", "--when-slower", 6, "--iterations", 1]

    def slow_down_until(capture):
        job.evaluate("globals().update(extra=0)")
        job.run(300)
        job.evaluate("globals().update(extra=0.4)")
        eventually(lambda: job.run(1) and capture in [each["id"] for each in captures(site)])
        job.run(3)

    site.ctl(*flags, "--cooldown", "1h", "--id", "rests")
    slow_down_until("rests-1")
    # Rules are looked at in order, so the first has seen the same slowdown when this one fires.
    site.ctl(*flags, "--id", "witness")
    slow_down_until("witness-1")
    assert [rule["captures"] for rule in site.json("rules")["rules"]] == [1, 1]


def test_a_routine_rule_fires_once_for_all_hosts_and_names_one_that_is_away(bare_site):
    site = bare_site
    hosts, cluster = start_two_hosts(site)
    for host in hosts:
        host.start_job(PACED_LOOP).run_freely()
    flags = ["nputrace", "--every", "1s", "--iterations", 2, "--max-captures"]
    site.ctl(*cluster, *flags, 2, "--id", "both")
    eventually(lambda: len(captures(hosts[0])) == len(captures(hosts[1])) == 2, "two firings")
    result = site.json(*cluster, "wait", "both-1")
    assert (len(result["ranks"]), result["reason"]) == (2, "routine, every 1s")
    assert [capture["id"] for capture in captures(site, *cluster)] == ["both-1", "both-2"]
    assert site.json(*cluster, "rules")["rules"][0]["state"] == "finished"

    site.ctl(*cluster, "wait", "both-2", code=None)
    hosts[0].daemon.kill()
    site.ctl(*cluster, *flags, 1, "--id", "one", code=3)
    error = eventually(lambda: hosts[1].json("rules")["rules"][1]["firing_error"], "a firing")
    assert f"one-1 lacks 127.0.0.1:{hosts[0].port}" in error
    (missing,) = hosts[1].json("wait", "one-1", code=3)["missing_hosts"]
    assert missing["host"] == f"127.0.0.1:{hosts[0].port}"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_rules_outlive_the_daemon_and_so_does_cancelling(bare_site, stop):
    site = bare_site
    site.start_daemon("--state-dir", "state")
    flags = ["nputrace", "--every", "1s", "--iterations", 2, "--max-captures", 1]
    added = site.ctl(*flags, "--id", "kept")
    assert "no job is connected yet" in added.stderr and "--state-dir" not in added.stderr
    site.ctl(*flags, "--id", "kept")
    assert "another rule's" in site.ctl(*flags, "--id", "kept", "--with-stack", code=1).stderr
    site.ctl(*flags, "--id", "dropped")
    assert site.json("cancel", "dropped")["rule"]["state"] == "cancelled"
    before = site.json("rules")
    restart(site, stop=stop)
    assert site.json("rules") == before
    site.start_job(PACED_LOOP).run_freely()
    eventually(lambda: captures(site), "the rule to fire")
    assert site.json("wait")["id"] == "kept-1"
    assert [rule["state"] for rule in site.json("rules")["rules"]] == ["finished", "cancelled"]


def test_records_outlive_the_daemon_and_claim_no_more_than_is_known(bare_site):
    site = bare_site
    site.start_daemon("--state-dir", "state")
    job = site.start_job()
    job.run(1)
    site.capture(job, "--iterations", 1, run=3)
    before = captures(site)
    site.ctl("nputrace", "--iterations", 2, "--id", "across")
    restart(site)
    job.run(4)
    assert site.json("wait", "across")["state"] == "done"
    assert captures(site)[:1] == before

    site.ctl("nputrace", "--iterations", 2, "--id", "lost")
    site.daemon.signal(signal.SIGTERM)
    site.daemon.wait()
    job.kill()
    site.start_daemon("--state-dir", "state")
    (rank,) = site.json("wait", "lost", code=3)["ranks"]
    assert rank["unconfirmed"] and "npud restarted" in rank["error"]
    site.ctl("fetch", "across", "--output", "home")
    assert list((site.folder / "home").rglob("*.pt.trace.json"))


def test_a_state_file_that_cannot_be_used_is_named_and_left_alone(bare_site):
    site = bare_site
    path = site.folder / "state" / "npud.db"

    def refusal():
        daemon = site.spawn(
            [BIN / "npud", "--state-dir", "state"], {"NPUD_RUNTIME_DIR": str(site.folder / "other")}
        )
        assert daemon.wait() == 1
        return daemon.output

    site.start_daemon("--state-dir", "state")
    assert path.stat().st_mode & 0o077 == 0
    assert "another npud uses" in refusal()
    site.daemon.kill()
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "has format 99" in refusal()
    path.write_text("notes\n" * 100)
    assert "is damaged, or is not an npud state file" in refusal()
    assert path.read_text() == "notes\n" * 100


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--when-slower", "0.5"], "factor from 1.05"),
        (["--when-slower", "fast"], "--when-slower"),
        (["--when-slower", 2, "--every", "1h"], "give one of"),
        (["--cooldown", "1m"], "give one of"),
        (["--every", "1h", "--start-step", 5], "chooses its own start"),
        (["--every", "1h", "--wait"], "--wait"),
        (["--every", "1h", "--max-captures", 0], "--max-captures"),
    ],
)
def test_a_rule_that_makes_no_sense_is_a_usage_error(bare_site, flags, error):
    assert error in bare_site.ctl("nputrace", "--iterations", 2, *flags, code=2).stderr


def test_a_daemons_certificate_can_fire_rules_and_nothing_else(bare_site):
    site = bare_site
    for folder in ("certs", "foreign"):
        site.ctl("certs", "init", "--dir", folder)
    port = int(site.start_tcp_daemon("certs"))

    def send(body, protocol, folder="certs"):
        context = ssl.create_default_context(cafile=site.folder / "certs/ca.crt")
        context.load_cert_chain(*(site.folder / folder / f"server.{end}" for end in ("crt", "key")))
        context.set_alpn_protocols([protocol])
        plain = socket.create_connection(("127.0.0.1", port), timeout=60)
        with context.wrap_socket(plain, server_hostname="localhost") as connection:
            connection.sendall(struct.pack("<i", len(body)) + body)
            reply = connection.makefile("rb").read()
            if not reply:
                raise ConnectionError
            return reply

    firing = b"npud-peer\n\x0a\x01x"
    status = json.dumps({"fn": "getStatus"}).encode()
    assert b"there is no rule 'x'" in send(firing, "npud")
    assert b"can only fire rules" in send(status, "npud")
    for attempt in ((status, "h2"), (status, "other"), (firing, "npud", "foreign")):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            send(*attempt)


def test_a_host_that_was_away_does_not_fire_spent_numbers(bare_site):
    hosts, cluster = start_two_hosts(bare_site)
    flags = ["--every", "1s", "--iterations", 2, "--max-captures", 2, "--id", "lag"]
    bare_site.ctl(*cluster, "nputrace", *flags)
    hosts[0].daemon.kill()
    for host in hosts:
        host.start_job(PACED_LOOP, listed=0).run_freely()
    eventually(lambda: len(captures(hosts[1])) == 2, "two firings")
    certs = ["--certs-dir", bare_site.folder / "certs", "--bind", "127.0.0.1"]
    hosts[0].start_daemon("--state-dir", "state", *certs, "--port", hosts[0].port)
    eventually(lambda: hosts[0].json("rules")["rules"][0]["state"] == "finished", "catching up")
    assert captures(hosts[0]) == []


def test_a_rule_never_takes_another_capture_for_its_own(site):
    site.start_job(PACED_LOOP).run_freely()
    for name in ("x-1", "y"):
        site.ctl("nputrace", "--iterations", 1, "--id", name, "--wait")
    site.ctl("nputrace", "--iterations", 1, "--id", "x", "--every", "1s", "--max-captures", 1)
    assert "another has that id" in eventually(
        lambda: site.json("rules")["rules"][0]["firing_error"]
    )
    site.ctl("nputrace", "--iterations", 1, "--id", "y", "--every", "1h")
    assert site.json("cancel", "y")["rule"]["state"] == "cancelled"


@pytest.mark.full
def test_a_host_that_a_rule_has_under_two_names_is_not_missing(bare_site):
    site = bare_site
    port = site.start_tcp_daemon("NO_CERTS", "--allow-anonymous")
    site.start_job(PACED_LOOP).run_freely()
    rule = ["--iterations", 1, "--id", "x", "--every", "1s", "--max-captures", 1]
    site.ctl("nputrace", "--port", port, "--hostname", "localhost,127.0.0.1", *rule, code=None)
    site.await_rank(lambda rank: rank["state"] == "done")
    assert site.json("wait", "x-1")["missing_hosts"] == []
