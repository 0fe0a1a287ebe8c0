"""What npud keeps of ranks that have ended, and who may see it."""

import os
import re
import signal
import urllib.request

import pytest

import users
from harness import eventually

PRELUDE = "import os, time, npushim\nfrom leash import iterations\nnpushim.init()"
LOOP = """
    def check(step):
        if step == int(os.environ.get("FAIL_AT", -1)):
            raise ValueError("the loss is <b>nan</b>\\n\\x1b[2J")
    for i in iterations():
        check(i)
        npushim.step()
"""


def start_ranks(site, count, port="1"):
    world = {"MASTER_ADDR": "node1", "MASTER_PORT": port, "WORLD_SIZE": str(count)}
    ranks = [
        site.start_job(LOOP, prelude=PRELUDE, listed=0, env={**world, "RANK": str(rank)})
        for rank in range(count)
    ]
    site.processes(count)
    for rank in ranks:
        rank.run(7)
    return ranks


def ended_job(site, *flags):
    def probe():
        jobs = site.json("why", *flags)["jobs"]
        return jobs and jobs[0]["state"] == "ended" and jobs[0]

    return eventually(probe, "the job's end")


def test_a_death_is_logged_counted_shown_and_kept_across_a_restart(bare_site):
    site = bare_site
    site.start_daemon("--state-dir", "state", "--metrics-port", 0)
    ranks = start_ranks(site, 3)
    ranks[1].signal(signal.SIGKILL)
    site.daemon.expect(
        rf"rank 1 of \S+ \(pid {ranks[1].pid}\) died at step 7: it was killed by SIGKILL"
    )
    assert "2 ranks, rank 1 DIED" in site.ctl("top", "--once").stdout
    assert site.json("top")["jobs"][0]["missing_ranks"] == [1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    metrics = (
        opener.open(site.daemon.expect(r"metrics are at (\S+)")[1], timeout=60).read().decode()
    )
    assert "\nnpud_rank_deaths_total 1\n" in metrics
    assert re.search(r'\nnpud_rank_died\{job_key="[^"]+",rank="1"\} 1\n', metrics)
    (answer,) = site.json("why")["jobs"]
    assert (answer["state"], answer["findings"][0]["ranks"]) == ("hung", [1])

    ranks[0].finish()
    ranks[2].finish()
    eventually(lambda: len(list(site.folder.glob("state/records/*.record"))) == 3, "the files")
    site.daemon.kill()
    (site.folder / "state/records/0-0.record").write_text("damaged")
    site.start_daemon("--state-dir", "state").expect("0-0.record is damaged")
    (finding,) = ended_job(site)["findings"]
    assert (finding["cause"], finding["ranks"], finding["steps"]) == ("rank_died", [1], [7])
    assert re.match(
        r"Rank 1 was killed by SIGKILL, .* ago. Ranks 0,2 exited with code 0, .* later",
        finding["evidence"],
    )
    assert "To see how the last job ended: npuctl why" in site.ctl("top", "--once").stdout


def test_an_exception_comes_with_its_line_and_stays_text(site):
    job = site.start_job(LOOP, prelude=PRELUDE, env={"FAIL_AT": "30"})
    job.run_freely()
    (finding,) = ended_job(site)["findings"]
    assert "raised ValueError: the loss is <b>nan</b>" in finding["summary"]
    assert re.fullmatch(r"check \(\S+:7\)", finding["where"][0]) and finding["steps"] == [30]
    assert "\x1b" not in site.ctl("why", "-o", "why.html").stdout
    page = (site.folder / "why.html").read_text()
    assert "&lt;b&gt;nan" in page and "<b>nan" not in page


@pytest.mark.parametrize("way", ["finish", signal.SIGTERM, signal.SIGINT])
def test_a_job_that_finishes_or_is_cancelled_has_not_died(site, way):
    for rank in start_ranks(site, 2):
        rank.finish() if way == "finish" else rank.signal(way)
    eventually(lambda: re.search("code 0|SIGTERM|KeyboardInterrupt", ended_job(site)["headline"]))
    assert ended_job(site)["findings"] == [] and "died" not in site.daemon.output


def test_a_restart_under_the_same_key_is_a_run_of_its_own(site):
    for rank in start_ranks(site, 2):
        rank.kill()
    ended_job(site)
    start_ranks(site, 2)
    new, old = site.json("why")["jobs"]
    assert new["job"] == old["job"] and new["findings"] == [] and old["state"] == "ended"
    assert "no host has that job" in site.ctl("why", "--job", "other", code=1).stderr


@pytest.mark.full
def test_users_see_only_their_own_records(bare_site, root):
    site = bare_site
    users.start_daemon(site, "--state-dir", users.own_folder(site, "state", users.DAEMON))
    job = users.start_job(site, users.FIRST)
    job.run(8)
    (process,) = site.processes(1)

    def check():
        assert process["job"] in users.ctl(site, users.FIRST, "why")
        assert process["job"] not in users.ctl(site, users.SECOND, "why")
        assert "no host has" in users.ctl(
            site, users.SECOND, "why", "--job", process["job"], code=1
        )
        assert "no running rank" in users.ctl(site, users.SECOND, "stacks", "--duration", 1, code=1)

    check()
    job.kill()
    (saved,) = eventually(lambda: list(site.folder.glob("state/records/*.record")), "the file")
    assert os.stat(saved).st_mode & 0o077 == 0
    check()
    site.daemon.kill()
    users.start_daemon(site, "--state-dir", site.folder / "state")
    check()
