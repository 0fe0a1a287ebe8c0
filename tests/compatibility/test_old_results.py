"""What a capture lacks, and what its id means, where a client, a shim or a record is the released one."""

import pytest

from instant_hosts import naming, restart, start_host

pytestmark = pytest.mark.full

REQUEST = ["nputrace", "--iterations", 1, "--id", "x"]
STATE = ["--state-dir", "state"]


def test_an_old_host_is_missed_only_if_it_had_ranks(bare_site, versions):
    site, old = bare_site, versions["old"].bin
    new = start_host(site, "new", [0])
    used, unused = (start_host(site, f"old{n}", [n], programs=old) for n in (1, 2))
    cluster = naming(new, used, unused)
    site.ctl(*REQUEST, "--rank-list", "0,1", "--require-all", "--wait", *cluster)
    assert site.json("fetch", "x", "--output", "home", *cluster)["missing_hosts"] == []
    restart(used, without=used.shims)
    result = site.json("wait", "x", *cluster, code=3)
    assert result["missing_ranks"][0]["ranks"] == [1]
    assert [host["host"] for host in result["missing_hosts"]] == [used.name]


def test_the_old_client_works_with_rosters_and_shared_ids(bare_site, versions):
    site = bare_site
    a, b = (start_host(site, name, [n], env={"WORLD_SIZE": "2"}) for n, name in enumerate("ab"))
    cluster = naming(a, b)
    site.ctl(*REQUEST, "--wait", *cluster)
    a.ctl(*REQUEST, "--wait")  # As another user.
    site.bin = versions["old"].bin
    assert len(site.json("wait", "x", "--fetch", "home", *cluster)["fetched"]["ranks"]) == 2
    other = site.json("captures", *cluster)["captures"][1]["id"]
    assert other.startswith("x@") and len(site.json("wait", other, *cluster)["ranks"]) == 1

    for _ in range(2):
        site.ctl("nputrace", "--iterations", 1, "--id", "y", "--wait", *cluster)
    a.shims[0].expect("rank 0 has y, of 2")
    assert a.shims[0].output.count("has y") == 1
    site.ctl("nputrace", "--iterations", 1, "--id", "y", "--rank-list", 0, *cluster, code=1)


def test_an_old_shims_capture_is_not_passed_off_as_a_new_request(site, versions):
    job = versions["old"].start_job(site)
    (rank,) = site.capture(job, *REQUEST[1:], run=3)
    assert site.json(*REQUEST)["ranks"] == [rank]
    site.daemon.kill()
    site.start_daemon().expect("capture x: pid .* is done")
    assert "from before npud restarted" in site.ctl(*REQUEST, "--with-stack", code=1).stderr
    assert site.json("wait", "x")["ranks"] == [rank]


def test_an_old_record_is_repeated_only_for_its_options_and_processes(bare_site, versions):
    host = start_host(bare_site, "a", [0, 1], *STATE, programs=versions["old"].bin)
    ranks = host.json(*REQUEST, "--wait")["ranks"]
    host.bin = versions["new"].bin
    restart(host)
    assert host.json(*REQUEST)["ranks"] == [{**rank, "role": None, "group": None} for rank in ranks]
    for other in (["--with-stack"], ["--rank-list", 0]):
        assert "belongs to another request" in host.ctl(*REQUEST, *other, code=1).stderr


def test_a_rank_that_the_old_daemon_left_unconfirmed_has_ended(bare_site, versions):
    site = bare_site
    versions["old"].start_daemon(site, *STATE)
    job = versions["old"].start_job(site)
    site.ctl(*REQUEST)
    for age, state in (("old", "armed"), ("new", "failed")):
        site.daemon.kill()
        job.kill()
        versions[age].start_daemon(site, *STATE)
        (rank,) = site.json("wait", "x", code=3)["ranks"]
        assert (rank["state"], rank["unconfirmed"]) == (state, True)


def test_a_rollback_keeps_the_roster_and_both_users_records(bare_site, versions):
    site = bare_site
    a, b = start_host(site, "a", [0], *STATE), start_host(site, "b", [1])
    site.ctl(*REQUEST, "--wait", *naming(a, b))
    a.ctl(*REQUEST, "--wait")  # As another user.
    for age, count in (("old", 1), ("new", 2)):
        a.bin = versions[age].bin
        restart(a, without=a.shims)
        assert len(a.json("captures")["captures"]) == count
        assert site.json("wait", "x", *naming(a), code=3)["missing_ranks"][0]["ranks"] == [1]
