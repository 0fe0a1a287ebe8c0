"""What outlives a change of version: a running capture, the state file and a fetch's folder."""

import json
import signal

import pytest

import traces
from harness import eventually

pytestmark = pytest.mark.full


def stop_daemon(site, number=signal.SIGTERM):
    site.daemon.signal(number)
    site.daemon.wait()


def as_released(result):
    """Without the keys that have been added since, which must have nothing to say here."""
    assert not result.pop("missing_ranks", None) and not result.pop("missing_hosts", None)
    for rank in result["ranks"]:
        assert not rank.pop("role", None) and not rank.pop("group", None)
    return result


def list_captures(site):
    return [as_released(capture) for capture in site.json("captures")["captures"]]


@pytest.mark.parametrize(
    ("before", "after", "flags"),
    [
        pytest.param("old", "new", [], id="upgrade"),
        pytest.param("old", "new", ["--state-dir", "state"], id="upgrade_with_state"),
        pytest.param("new", "old", ["--state-dir", "state"], id="rollback_with_state"),
    ],
)
def test_the_daemon_is_replaced_while_a_rank_records(bare_site, versions, before, after, flags):
    site = bare_site
    site.bin = versions[before].bin
    versions[before].start_daemon(site, *flags)
    job = versions[before].start_job(site)
    site.ctl("nputrace", "--id", "across", "--start-step", 2, "--iterations", 4)
    job.run_until(3)
    site.await_rank(lambda rank: rank["state"] == "running")
    (earlier,) = site.json("captures")["captures"]

    stop_daemon(site)
    job.run_until(4)
    site.bin = versions[after].bin
    versions[after].start_daemon(site, *flags)
    assert [(p["pid"], p["step"]) for p in site.processes(1)] == [(job.pid, 4)]
    site.await_rank(lambda rank: rank["state"] == "running")
    job.run_until(7)
    (rank,) = site.json("wait", "across")["ranks"]
    assert (rank["state"], rank["start_step"], rank["steps_captured"]) == ("done", 2, 4)
    assert site.json("captures")["captures"][0]["created_unix_ms"] == earlier["created_unix_ms"]
    (fetched,) = site.json("fetch", "across", "--output", "home")["ranks"]
    traces.assert_iterations(site.folder / fetched["path"], range(2, 6))

    (rank,) = site.capture(job, "--start-step", 9, "--iterations", 1, run=4)
    traces.assert_iterations(rank["path"], [9])
    job.finish()


@pytest.mark.parametrize(
    ("writer", "reader", "stop"),
    [
        ("old", "new", signal.SIGTERM),
        ("old", "new", signal.SIGKILL),  # It leaves the write-ahead log.
        ("new", "old", signal.SIGTERM),
    ],
)
def test_a_state_file_keeps_its_captures_and_rules(bare_site, versions, writer, reader, stop):
    site = bare_site
    site.bin = versions[writer].bin
    versions[writer].start_daemon(site, "--state-dir", "state")
    job = versions[writer].start_job(site)
    site.capture(job, "--id", "whole", "--start-step", 1, "--iterations", 2, run=4)
    site.ctl("nputrace", "--id", "unwanted", "--start-step", 99, "--iterations", 1)
    site.ctl("cancel", "unwanted")
    job.finish()
    site.processes(0)
    site.ctl("nputrace", "--id", "slow", "--when-slower", 1.5, "--iterations", 3, "--with-stack")
    site.ctl("nputrace", "--id", "dropped", "--every", "6h", "--iterations", 1)
    site.ctl("cancel", "dropped")
    site.ctl("nputrace", "--id", "due", "--every", "1s", "--iterations", 2, "--max-captures", 1)
    captures, rules = list_captures(site), site.json("rules")
    assert [capture["state"] for capture in captures] == ["done", "cancelled"]
    assert [rule["state"] for rule in rules["rules"]] == ["active", "cancelled", "active"]

    stop_daemon(site, stop)
    site.bin = versions[reader].bin
    versions[reader].start_daemon(site, "--state-dir", "state")
    assert (list_captures(site), site.json("rules")) == (captures, rules)
    (fetched,) = site.json("fetch", "whole", "--output", "home")["ranks"]
    traces.assert_iterations(site.folder / fetched["path"], [1, 2])

    site.ctl("cancel", "slow")
    job = versions[reader].start_job(site)

    def has_fired():
        job.run(1)
        last = site.json("captures")["captures"][-1]
        return last["id"] == "due-1" and last["state"] == "done" and last["ranks"]

    (rank,) = eventually(has_fired, "the stored rule to fire")
    traces.assert_iterations(rank["path"], [rank["start_step"], rank["start_step"] + 1])


def spans_in(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


def test_the_new_client_reads_and_completes_what_the_old_one_fetched(bare_site, versions):
    site = bare_site
    site.bin = versions["old"].bin
    versions["old"].start_daemon(site)
    job = versions["old"].start_job(site, env={"RANK": "0"})
    site.capture(job, "--id", "whole", "--start-step", 1, "--iterations", 2, run=4)
    site.ctl("fetch", "whole", "--output", "home")
    path = site.folder / "home" / "whole.manifest"
    old_manifest = json.loads(path.read_text())
    old_merge = site.json("analyze", "merge", "home")
    old_spans = spans_in(site.folder / old_merge["path"])

    site.bin = versions["new"].bin
    merge = site.json("analyze", "merge", "home")
    assert merge["ranks"] == [{"rank": 0, "clock_offset_ns": 0, "aligned_by": "fetch"}]
    assert (merge, spans_in(site.folder / merge["path"])) == (old_merge, old_spans) and old_spans

    copy = site.folder / old_manifest["ranks"][0]["path"]
    written = copy.stat()
    site.ctl("fetch", "whole", "--output", "home")
    assert (copy.stat().st_ino, copy.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)
    manifest = json.loads(path.read_text())
    for each in (manifest, old_manifest):
        del each["hosts"][0]["clock_offset_ns"], each["hosts"][0]["clock_error_ns"]
    assert as_released(manifest) == old_manifest
