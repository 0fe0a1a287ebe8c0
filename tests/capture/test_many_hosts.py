"""Many hosts from one client, under the system's limits on threads and descriptors."""

import os
import re
import subprocess
import sys

import pytest

import simulated_hosts
import users
from harness import PATIENCE_S, ROOT, eventually, free_port

# More than a rule's 32 leaders, and than the 16 hosts whose records `why` reads.
COUNT = 36
LONELY_UID = 61077  # The limit on threads counts all of a user's, so no other test may use it.

STEPPING_RANKS = """
import os, sys, time
import npushim

def load_batch():
    time.sleep(0.04)

def wait_for_peers(step):
    time.sleep(max(began + step * 0.05 - time.monotonic(), 0))

began = time.monotonic()
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", WORLD_SIZE=str(len(sys.argv) - 2))
for rank, folder in enumerate(sys.argv[2:]):
    if os.fork() == 0:
        os.environ.update(RANK=str(rank), NPUD_RUNTIME_DIR=folder)
        npushim.init()
        for step in range(5000):
            if rank == int(sys.argv[1]):
                load_batch()
            wait_for_peers(step)
            npushim.step()
        os._exit(0)
os.wait()
"""


@pytest.fixture
def cluster(bare_site):
    """Real daemons under TLS. It returns them, and npuctl's flags for them."""
    site = bare_site
    site.ctl("certs", "init", "--dir", "certs")
    hosts = [site.neighbour(str(n)) for n in range(COUNT)]
    for host in hosts:
        host.name = f"127.0.0.1:{host.start_tcp_daemon(site.folder / 'certs')}"
    return hosts, ["--certs-dir", "certs", "--hostname", ",".join(each.name for each in hosts)]


def start_instant_ranks(site, hosts, flags):
    for rank, host in enumerate(hosts):
        host.spawn(
            [sys.executable, "-S", ROOT / "tests/jobs/instant_shims.py", host.runtime_dir, rank]
        )
    site.processes(len(hosts), *flags)


def limited(site, limit, *words):
    """Runs npuctl as a user to whom the limit applies."""
    subprocess.run(["chown", "-R", str(LONELY_UID), site.folder / "certs"], check=True)
    command = [*users.acting_as(LONELY_UID), "prlimit", limit, users.program(site, "npuctl")]
    return subprocess.run(
        [*command, *words], cwd=site.folder, capture_output=True, text=True, timeout=PATIENCE_S
    )


def test_few_threads_or_descriptors_are_enough_or_the_limit_is_named(bare_site, root, cluster):
    site, (hosts, flags) = bare_site, cluster
    start_instant_ranks(site, hosts, flags)
    users.own_folder(site, "home", LONELY_UID)
    for limit in ("--nproc=32", "--nofile=40"):
        words = ["nputrace", "--iterations", "2", "--fetch", f"home/{limit}", *flags]
        result = limited(site, limit, *words)
        assert result.returncode == 0, result.stderr
        assert len(list(site.folder.glob(f"home/{limit}/*.json"))) == COUNT
        for command in (["wait"], ["top", "--once"], ["status"]):
            assert limited(site, limit, *command, *flags).returncode == 0
    assert "raise 'ulimit -n'" in limited(site, "--nofile=8", "status", *flags).stderr
    for count in (1, 3, 31):
        assert "raise 'ulimit -u'" in limited(site, f"--nproc={count}", "status", *flags).stderr


@pytest.mark.full
def test_threads_grow_neither_with_the_hosts_nor_with_the_cores(bare_site, cluster):
    site, (hosts, flags) = bare_site, cluster
    library = site.folder / "many_cores.so"
    source = ROOT / "tests/stand_ins/many_cores.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    shims = [sys.executable, ROOT / "tests/jobs/obedient_shims.py"]
    site.spawn([*shims, *(each.runtime_dir for each in hosts)]).expect("connected")
    command = [site.bin / "npuctl", "nputrace", "--iterations", 2, "--wait", *flags]
    client = site.spawn(command, {"LD_PRELOAD": str(library)})
    for host in hosts:
        host.daemon.expect("WatchCapture")
    assert len(os.listdir(f"/proc/{client.pid}/task")) <= 24


def test_a_daemon_that_can_start_no_thread_says_so_and_fires_its_rule_later(bare_site, root):
    site = bare_site
    users.own_folder(site, site.runtime_dir.name, LONELY_UID + 1)
    as_owner = users.acting_as(LONELY_UID + 1)
    site.ctl("certs", "init", "--dir", "certs")
    subprocess.run(["chown", "-R", str(LONELY_UID + 1), site.folder / "certs"], check=True)
    flags = ["--certs-dir", "certs", "--bind", "127.0.0.1", "--port", 0]
    daemon = site.spawn([*as_owner, users.program(site, "npud"), *flags])
    port = daemon.expect(r"listening on 127.0.0.1:(\d+)")[1]
    names = ["--certs-dir", "certs", "--hostname", f"127.0.0.1:{port},127.0.0.1:{free_port()}"]
    site.ctl("nputrace", "--every", "1s", "--iterations", 1, "--max-captures", 1, *names, code=3)
    limit = [*as_owner, "prlimit", "--pid", str(daemon.pid)]
    subprocess.run([*limit, "--nproc=1:"], check=True)
    site.spawn([sys.executable, ROOT / "tests/jobs/instant_shims.py", site.runtime_dir, 0])
    daemon.expect("could not fire: cannot start a thread; raise 'ulimit -u'")
    subprocess.run([*limit, "--nproc=200:"], check=True)
    daemon.expect("fired capture")


def test_a_host_that_has_only_a_rules_leaders_fires_it_on_all_hosts(bare_site, cluster):
    site, (hosts, flags) = bare_site, cluster
    # Only hosts with ranks notice that the rule is due, and none of these is a leader.
    start_instant_ranks(site, hosts[-3:], flags)
    rule = ["nputrace", "--every", "1s", "--iterations", 2, "--max-captures", 1, "--id", "wide"]
    assert site.json(*rule, *flags)["rule"]["host_count"] == COUNT
    hosts[0].daemon.kill()
    eventually(lambda: all(each.json("captures")["captures"] for each in hosts[-3:]), "a firing")
    result = site.json("wait", "wide-1", *flags, code=3)
    assert [rank["state"] for rank in result["ranks"]] == ["done"] * 3
    assert [each["host"] for each in result["missing_hosts"]] == [hosts[0].name]
    for host in hosts[1:]:
        (listed,) = host.json("rules")["rules"]
        assert (listed["host_count"], listed["captures"]) == (COUNT, 1)


@pytest.mark.full
@pytest.mark.parametrize("place", [0, COUNT - 1])
def test_a_rule_for_many_hosts_fires_from_and_on_a_released_daemon(
    bare_site, cluster, versions, place
):
    site, (hosts, flags) = bare_site, cluster
    old = hosts[place]
    old.daemon.kill()
    old.bin = versions["old"].bin
    old.start_tcp_daemon(site.folder / "certs", "--port", old.name.split(":")[1])
    for firing, with_ranks in enumerate([old, hosts[-2]]):
        start_instant_ranks(
            site, [with_ranks], ["--certs-dir", "certs", "--hostname", with_ranks.name]
        )
        rule = ["--every", "1s", "--iterations", 2, "--max-captures", 1, "--id", f"r{firing}"]
        site.ctl("nputrace", *rule, *flags)
        for host in hosts:
            eventually(lambda host=host, n=firing: host.json("rules")["rules"][n]["captures"] == 1)


@pytest.mark.full
def test_why_finds_one_slow_rank_through_the_summaries_and_saves_its_answer(bare_site, cluster):
    site, (hosts, flags) = bare_site, cluster
    (site.folder / "ranks.py").write_text(STEPPING_RANKS)
    site.spawn([sys.executable, "ranks.py", 29, *(each.runtime_dir for each in hosts)])
    eventually(lambda: all((each["step"] or 0) > 200 for each in site.processes(COUNT, *flags)))
    (job,) = site.json("why", "--save", "records", *flags)["jobs"]
    finding = job["findings"][0]
    assert finding["ranks"] == [29] and finding["where"][0].startswith("load_batch")
    assert (job["ranks"], job["missing_ranks"]) == (list(range(COUNT)), [])
    assert f"records of 16 of the {COUNT} ranks" in job["headline"]
    assert site.json("why", "--load", "records")["jobs"][0]["findings"][0] == finding
    first_row = site.ctl("top", *flags).stdout.splitlines()[3]
    assert first_row.split()[1] == "29" and "WAITED FOR" in first_row

    hosts[3].daemon.kill()
    (job,) = site.json("why", "-o", "why.html", *flags)["jobs"]
    assert job["missing_ranks"] == [3]
    assert hosts[3].name in (site.folder / "why.html").read_text()


@pytest.mark.full
@pytest.mark.parametrize("descriptors", [4096, 512])
def test_a_thousand_simulated_hosts(bare_site, descriptors):
    site = bare_site
    flags = simulated_hosts.start(site, 1000, slow_host=900)
    site.prefix = ["prlimit", f"--nofile={descriptors}"]
    assert len(site.json("status", *flags)["processes"]) == 8000
    armed = site.json("nputrace", "--iterations", 2, *flags)
    result = site.json("wait", armed["id"], *flags)
    assert (result["state"], len(result["ranks"])) == ("done", 8000)
    assert len({rank["start_step"] for rank in result["ranks"]}) == 1
    assert re.search(r"1\. Rank 7201 cost .* data loader", site.ctl("why", *flags).stdout)


def test_a_capture_with_a_download_names_a_dead_host_once(bare_site):
    site = bare_site
    alive, dead = f"127.0.0.1:{site.start_tcp_daemon('NO_CERTS')}", f"127.0.0.1:{free_port()}"
    start_instant_ranks(site, [site], [])
    words = ["nputrace", "--iterations", 2, "--fetch", "home", "--hostname", f"{alive},{dead}"]
    result = site.ctl(*words, code=3)
    assert result.stderr.count(f"npuctl: {dead}") == 1, result.stderr
    assert "if the hosts with errors have files" in result.stderr
