"""A result is complete or says what it lacks, and an id means one request of one user."""

import json

import pytest

import traces
import users
from harness import TRAINING_LOOP, eventually
from instant_hosts import naming, restart, start_host
from namespaces import isolate
from users import FIRST, SECOND

REQUEST = ["nputrace", "--iterations", 1, "--id", "x", "--wait"]
STATE = ["--state-dir", "state"]


def missing(result):
    ranks = [rank for job in result["missing_ranks"] for rank in job["ranks"]]
    return ranks, [host["host"] for host in result["missing_hosts"]]


def assert_lacks(site, cluster, ranks, hosts, capture="x"):
    expected = (ranks, [host.name for host in hosts])
    waited = site.json("wait", capture, *cluster, code=3)
    assert (waited["state"], missing(waited)) == ("partial", expected)
    assert missing(site.json("fetch", capture, "--output", "home", *cluster, code=3)) == expected
    assert missing(json.loads((site.folder / f"home/{capture}.manifest").read_text())) == expected
    (listed,) = site.json("captures", *cluster, code=None)["captures"]
    assert (listed["state"], missing(listed)) == ("partial", expected)


@pytest.mark.parametrize("window", [[], ["--start-step", 5]], ids=["held", "at_once"])
def test_a_host_that_has_forgotten_a_capture_is_named(bare_site, window):
    site = bare_site
    a, b = start_host(site, "a", [0], *STATE), start_host(site, "b", [1, 2])
    cluster = naming(a, b)
    assert missing(site.json(*REQUEST, *window, *cluster)) == ([], [])
    a.shims[0].expect("rank 0 has x, of 3")
    assert "Fetched 3 of 3 ranks" in site.ctl("fetch", "--output", "whole", *cluster).stdout

    restart(a)
    restart(b, without=b.shims[1:])
    assert_lacks(site, cluster, [2], [])
    restart(b, without=b.shims)
    assert_lacks(site, cluster, [1, 2], [b])
    fetched = site.ctl("fetch", "--output", "home", *cluster, code=3)
    assert "Fetched 1 of 3 ranks" in fetched.stdout
    assert f"lacks ranks 1-2 on {b.name}: npud there has no record" in fetched.stderr
    assert f"1 rank done; lacks ranks 1-2 on {b.name}" in site.ctl("captures", *cluster).stdout


def test_a_host_that_is_not_named_or_was_dead_is_missed_and_one_without_targets_is_not(bare_site):
    site = bare_site
    a, b, c = (start_host(site, name, [rank]) for rank, name in enumerate("abc"))
    site.ctl(*REQUEST, "--rank-list", "0,1", *naming(a, b, c))
    site.ctl("wait", "x", *naming(a, b, c))
    site.ctl("wait", "x", "--hostname", f"localhost:{b.port},localhost:{a.port}")
    assert_lacks(site, naming(a), [1], [b])
    assert "give all the capture's hosts" in a.ctl("wait", code=3).stderr

    c.daemon.kill()
    site.ctl(*REQUEST[:3], "--id", "y", *naming(a, b, c), code=3)
    c.start_tcp_daemon("NO_CERTS", "--port", c.port)
    c.processes(1)
    (host,) = site.json("wait", "y", *naming(a, b, c), code=3)["missing_hosts"]
    assert host["host"] == c.name and "could not be armed" in host["reason"]
    # The others have captured their steps, so a repeat does not add other steps to them.
    site.ctl(*REQUEST[:3], "--id", "y", *naming(a, b, c), code=3)
    assert c.json("captures")["captures"] == []


def test_the_ranks_know_the_count_when_every_host_has_forgotten(bare_site):
    site = bare_site
    a, b = start_host(site, "a", [0]), start_host(site, "b", [1, 2])
    site.ctl(*REQUEST, *naming(a, b))
    restart(a)
    restart(b)
    site.ctl("wait", "x", *naming(a, b))
    restart(b, without=b.shims)
    assert "lacks 2 ranks on 1 host" in site.ctl("wait", "x", *naming(a, b), code=3).stderr


def test_wait_and_fetch_know_the_rank_list(bare_site):
    host = start_host(bare_site, "a", [0])
    for words in ([*REQUEST, "--rank-list", "0,7"], ["wait"], ["fetch", "--output", "home"]):
        assert "--rank-list: 7" in host.ctl(*words, code=3).stderr


def test_a_rules_capture_lacks_the_ranks_that_its_job_promises(bare_site):
    host = start_host(bare_site, "a", [0], env={"WORLD_SIZE": "2"})
    host.ctl("nputrace", "--iterations", 1, "--id", "r", "--every", "1s", "--max-captures", 1)
    host.daemon.expect("capture r-1: pid .* is done")
    assert_lacks(host, [], [1], [], capture="r-1")
    error = eventually(lambda: host.json("rules")["rules"][0]["firing_error"])
    assert "r-1 lacks ranks 1 of" in error


def test_a_rules_capture_names_a_host_that_has_forgotten_it(bare_site):
    site = bare_site
    a, b, empty = start_host(site, "a", [0]), start_host(site, "b", [1]), start_host(site, "c", [])
    cluster = naming(a, b, empty)
    site.ctl(*REQUEST[:3], "--id", "r", "--every", "1s", "--max-captures", 1, *cluster)
    a.daemon.expect("capture r-1: pid .* is done")
    site.ctl("wait", "r-1", *cluster)
    restart(b, without=b.shims)
    assert_lacks(site, cluster, [1], [b], capture="r-1")


def test_another_users_capture_does_not_take_a_rules_id(bare_site):
    host = start_host(bare_site, "a", [0])
    host.ctl(*REQUEST[:3], "--id", "r-1", "--wait", *naming(host))  # As the anonymous caller.
    host.ctl(*REQUEST[:3], "--id", "r", "--every", "1s", "--max-captures", 1)
    host.daemon.expect(r"capture r-1-\w+: pid .* is done")
    assert host.json("wait", "r-1")["reason"] == "routine, every 1s"


def test_an_id_for_other_hosts_arms_none_of_them(bare_site):
    site = bare_site
    a, b, c = (start_host(site, name, [rank]) for rank, name in enumerate("abc"))
    first = site.json(*REQUEST, *naming(a, b))
    assert site.json(*REQUEST, *naming(b, a))["ranks"] == first["ranks"]
    for hosts in ([a], [a, c], [a, b, c]):
        result = site.json(*REQUEST, *naming(*hosts), code=1)
        assert result["ranks"] == [] and "with other targets or hosts" in result["error"]
    assert c.json("captures")["captures"] == []


def test_another_users_capture_on_another_host_is_left_alone(bare_site):
    site = bare_site
    a, b, c = (start_host(site, name, [rank]) for rank, name in enumerate("abc"))
    c.ctl(*REQUEST)  # The local user is not the port's anonymous caller.
    cluster = naming(a, b, c)
    site.ctl(*REQUEST, "--rank-list", "0,1", *cluster)
    for words in (["wait"], ["fetch", "--output", "home"], ["cancel"]):
        assert [rank["rank"] for rank in site.json(*words, "x", *cluster)["ranks"]] == [0, 1]
    assert "cancelled by" not in c.daemon.output
    listed = site.json("captures", *cluster)["captures"]
    assert [(len(each["ranks"]), each["state"]) for each in listed] == [(1, "done"), (2, "done")]


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], STATE], ids=["rebuilt", "stored"])
def test_an_id_is_refused_for_another_request_also_after_a_restart(bare_site, flags):
    site = bare_site
    site.start_daemon(*flags)
    job = site.start_job()
    (rank,) = site.capture(job, *REQUEST[1:-1], run=3)
    for _ in range(2):
        for other in (["--pids", job.pid], ["--rank-list", 0], ["--with-stack"]):
            result = site.json(*REQUEST, *other, code=1)
            assert result["ranks"] == [] and "belongs to another request" in result["error"]
        assert site.json(*REQUEST)["ranks"] == [rank]
        site.daemon.kill()
        site.start_daemon(*flags).expect("capture x: pid .* is done")


@pytest.mark.full
def test_two_users_and_root_choose_the_same_id(bare_site, root):
    site = isolate(bare_site)
    users.start_daemon(site)
    jobs = {uid: users.start_job(site, uid) for uid in (FIRST, SECOND)}
    site.processes(2)
    for count, uid in enumerate(jobs, 1):
        users.ctl(site, uid, "nputrace", "--id", "x", "--start-step", 1, "--iterations", count)
    assert f"x@{FIRST}, x@{SECOND}" in site.ctl("cancel", "x", code=1).stderr
    for job in jobs.values():
        job.run_until(4)
    site.ctl("wait", f"x@{FIRST}")
    site.ctl("nputrace", "--id", "x", "--start-step", 5, "--iterations", 1, "--pids", job.pid)
    job.run_until(7)

    def fetch(uid, capture, folder):
        output = users.ctl(site, uid, "wait", capture, "--fetch", folder)
        assert "Fetched 1 of 1 rank" in output
        (path,) = (site.folder / folder).glob("*.json")
        return path

    traces.assert_iterations(fetch(FIRST, "x", f"home{FIRST}/own"), [1])
    traces.assert_iterations(fetch(SECOND, "x", f"home{SECOND}/own"), [1, 2])
    traces.assert_iterations(fetch(0, "x", "own"), [5])
    traces.assert_iterations(fetch(0, f"x@{SECOND}", "theirs"), [1, 2])
    ids = [capture["id"] for capture in site.json("captures")["captures"]]
    assert ids == [f"x@{FIRST}", f"x@{SECOND}", "x"]


@pytest.mark.full
def test_a_capture_ends_when_its_rank_and_its_daemon_are_both_killed(bare_site):
    site = bare_site
    site.start_daemon(*STATE)
    job = site.start_job()
    site.ctl("nputrace", "--iterations", 50, "--id", "x")
    job.run(3)
    site.await_rank(lambda rank: rank["state"] == "running")
    for _ in range(2):
        site.daemon.kill()
        job.kill()
        site.start_daemon(*STATE)
        result = site.json("wait", "x", code=3)
        (rank,) = result["ranks"]
        assert (result["state"], rank["state"], rank["unconfirmed"]) == ("failed", "failed", True)


@pytest.mark.full
@pytest.mark.parametrize(("steps", "code"), [(0, 1), (3, 3)], ids=["armed", "running"])
def test_a_job_that_closes_its_descriptors_is_not_said_to_have_died(site, steps, code):
    job = site.start_job("\n    import leash" + TRAINING_LOOP)
    site.ctl("nputrace", "--start-step", 2, "--iterations", 10**6)
    job.run(steps)
    site.await_rank(lambda rank: rank["state"] == ("running" if steps else "armed"))
    job.evaluate("[os.closerange(3, fd := leash._socket.fileno()), os.closerange(fd + 1, 99)]")
    (rank,) = site.json("wait", code=code)["ranks"]
    assert rank["state"] == "failed" and "the process is still running" in rank["error"]
    job.run(2)
    job.finish()
