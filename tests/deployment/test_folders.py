"""The daemon's own folders hang, or are deleted."""

import contextlib
import os
import shutil
import signal
import sqlite3
import sys

import pytest

import users
from fuse import HangingMount
from harness import BIN, ROOT, eventually

OBEDIENT = [sys.executable, ROOT / "tests" / "jobs" / "obedient_shims.py"]
RULE = ["nputrace", "--iterations", 1, "--max-captures", 1, "--every"]
UNSAVED = "a restart of npud may undo the rule's latest change"


@pytest.fixture
def state(bare_site, root):
    with HangingMount(bare_site, "state") as mount:
        yield mount


def rules(site):
    return {rule["id"]: (rule["state"], rule["durable"]) for rule in site.json("rules")["rules"]}


@pytest.mark.full
@pytest.mark.parametrize("operations", [(), ("fsync",)])
def test_answers_match_what_happens_while_the_state_folder_hangs(bare_site, state, operations):
    site = bare_site
    site.start_daemon("--state-dir", state.path)
    job = site.start_job()
    site.ctl(*RULE, "9h", "--id", "kept")
    site.ctl(*RULE, "9h", "--id", "dropped")
    state.hang(*operations)

    assert UNSAVED in site.ctl("cancel", "dropped").stderr
    assert UNSAVED in site.ctl(*RULE, "1s", "--id", "late").stderr
    state.await_blocked()
    site.await_rank(lambda rank: rank["state"] == "armed" and rank["start_step"] is not None)
    job.run(job.run(0) + 20)
    result = site.json("wait", "late-1")
    assert result["state"] == "done" and "may lose this record" in result["warnings"][-1]
    told = {"kept": ("active", True), "dropped": ("cancelled", False), "late": ("finished", False)}
    assert rules(site) == told
    assert UNSAVED in site.ctl("rules").stdout

    # Only the daemon's own deadline ends the wait for a rank that is stopped.
    job.signal(signal.SIGSTOP)
    site.ctl("nputrace", "--iterations", 1, code=1)
    job.signal(signal.SIGCONT)
    site.processes(1)

    state.resume()
    saved = {name: (said, True) for name, (said, _) in told.items()}
    eventually(lambda: rules(site) == saved, "the rules to be saved")
    site.daemon.kill()
    site.start_daemon("--state-dir", state.path)
    assert rules(site) == saved
    job.finish()


@pytest.mark.full
def test_a_daemon_whose_state_folder_hangs_stops_and_does_not_start(bare_site, state):
    site = bare_site
    site.start_daemon("--state-dir", state.path)
    state.hang()
    site.ctl(*RULE, "9h")
    site.daemon.signal(signal.SIGTERM)
    assert site.daemon.wait() == 1 and "unsaved state is lost" in site.daemon.output
    again = site.spawn([BIN / "npud", "--state-dir", state.path])
    assert again.wait() == 1 and "start-up is taking too long" in again.output


def test_two_users_rules_with_one_id_outlive_a_restart(bare_site, root):
    site = bare_site
    flags = ["--state-dir", users.own_folder(site, "state", users.DAEMON)]
    users.start_daemon(site, *flags)
    for user in (users.FIRST, users.SECOND):
        users.ctl(site, user, *RULE, "9h", "--id", "x")
    first, second = (rule["requester"] for rule in site.json("rules")["rules"])
    assert f"x@{first}, x@{second}" in site.ctl("cancel", "x", code=1).stderr
    site.ctl("cancel", f"x@{second}")
    site.daemon.kill()
    users.start_daemon(site, *flags)
    assert "active" in users.ctl(site, users.FIRST, "rules")
    assert "cancelled" in users.ctl(site, users.SECOND, "rules")
    users.ctl(site, users.FIRST, "cancel", "x")
    site.daemon.kill()
    with contextlib.closing(sqlite3.connect(site.folder / "state" / "npud.db")) as database:
        rows = database.execute("SELECT id FROM rules ORDER BY rowid").fetchall()
    assert rows == [("x",), (f"x/{users.SECOND}",)]


@pytest.mark.full
def test_another_users_ids_do_not_use_up_a_rule(bare_site, root):
    site, both = bare_site, (users.FIRST, users.SECOND)
    users.start_daemon(site)
    for user in both:
        users.start_job(site, user).run_freely()
    site.processes(2)
    for user in both:
        users.ctl(site, user, *RULE, "1s", "--id", "x")
    eventually(lambda: len(site.json("captures")["captures"]) == 2, "both rules to fire")
    for user in both:
        assert f"home{user}" in users.ctl(site, user, "wait", "x-1")
    assert [rule["firing_error"] for rule in site.json("rules")["rules"]] == [None, None]


def answers(site):
    return site.ctl("status", code=None).returncode == 0


def test_the_sockets_come_back_after_a_cleaner(bare_site):
    site, folder = bare_site, bare_site.runtime_dir
    folder.mkdir()
    folder.chmod(0o750)
    site.start_daemon()
    site.spawn([*OBEDIENT, folder]).expect("connected")
    names = sorted(os.listdir(folder))
    for clean in (
        lambda: shutil.rmtree(folder),
        lambda: (folder / "jobs.sock").unlink(),
        lambda: folder.rename(site.folder / "moved"),
    ):
        site.daemon.forget_output()
        clean()
        site.daemon.expect("jobs.sock had been removed, and npud has created it again")
        eventually(lambda: answers(site))
        assert sorted(os.listdir(folder)) == names and folder.stat().st_mode & 0o777 == 0o750
    prelude = "import npushim\nfrom leash import iterations\nnpushim.init()"
    site.start_job("for i in iterations(): npushim.step()", prelude=prelude, listed=0).run(1)
    site.processes(2)
    second = site.spawn([BIN / "npud"])
    assert second.wait() == 1 and "is already running" in second.output


def start_second_daemon(site):
    """In the place of the first, while that one cannot notice. Returns both."""
    first = site.start_daemon()
    first.signal(signal.SIGSTOP)
    shutil.rmtree(site.runtime_dir)
    second = site.start_daemon()
    first.signal(signal.SIGCONT)
    first.expect(rf"cannot reach this npud.*another npud \(pid {second.pid}\)")
    return first, second


def test_a_daemon_removes_only_its_own_sockets(bare_site):
    first, second = start_second_daemon(bare_site)
    first.signal(signal.SIGTERM)
    assert first.wait() == 0
    assert answers(bare_site)
    second.signal(signal.SIGTERM)
    assert second.wait() == 0 and "had been removed" not in second.output
    assert not list(bare_site.runtime_dir.glob("*.sock"))


def test_a_daemon_takes_its_folder_back_when_the_other_has_gone(bare_site):
    _, second = start_second_daemon(bare_site)
    second.kill()
    eventually(lambda: answers(bare_site), "the first daemon")
