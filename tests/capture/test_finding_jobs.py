"""Which processes are listed and captured, as they and the daemon come and go."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import traces
from harness import BIN, TRAINING_LOOP, torchrun

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def test_the_job_or_the_daemon_may_come_first_and_either_may_restart(bare_site):
    site = bare_site
    job = site.start_job(listed=0)
    job.run_until(3)
    for count in (3, 6):
        site.start_daemon()
        assert site.processes(1)[0]["step"] == count
        (rank,) = site.capture(job, "--iterations", 1, run=3)
        traces.assert_iterations(rank["path"], [count + 1])
        site.daemon.kill()

    site.start_daemon()
    site.processes(1)
    site.ctl("nputrace", "--start-step", 50, "--iterations", 1)
    job.kill()
    site.processes(0, "--all")
    relaunched = site.start_job()
    assert [(p["pid"], p["step"], p["state"]) for p in site.processes(1)] == [
        (relaunched.pid, 0, "idle")
    ]
    site.capture(relaunched, "--iterations", 1, run=2)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.full
def test_launchers_and_loader_workers_are_not_targets(site, start_method):
    script = site.write_job(f"""
        if __name__ == "__main__":
            model, optimizer = make_model()
            loader = iter(torch.utils.data.DataLoader(
                range(99), num_workers=2, multiprocessing_context="{start_method}"))
            for i in iterations():
                next(loader)
                backward(model, i)
                optimizer.step()
    """)
    wrapper = "import subprocess, sys, torch; sys.exit(subprocess.call(sys.argv[1:]))"
    job = site.launch([sys.executable, "-c", wrapper, *torchrun(4), script], ranks=4)
    job.run_until(2)
    assert len({p["job"] for p in site.processes(4)}) == 1
    site.processes(6 if start_method == "fork" else 14, "--all")
    ranks = site.capture(job, "--start-step", 4, "--iterations", 1, run=3)
    assert [traces.load(rank["path"])["distributedInfo"]["rank"] for rank in ranks] == [0, 1, 2, 3]
    assert len(os.listdir(site.folder / "profiling_result")) == 4
    assert [rank["warnings"] for rank in ranks] == [ranks[0]["warnings"][:1]] * 4
    assert len(site.capture(job, "--iterations", 1, "--pids", job.pid, run=2)) == 4


def test_two_containers_whose_jobs_are_both_pid_1(site, root):
    container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net"]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "RANK": "0"}
    jobs = [site.start_job(wrapper=container, env=env, listed=count) for count in (1, 2)]
    assert [job.pids for job in jobs] == [[1], [1]]
    listed = site.processes(2)
    assert len({p["job"] for p in listed}) == 2
    site.ctl("nputrace", "--iterations", 1)
    for job in jobs:
        job.run(2)
    assert len({rank["path"] for rank in site.json("wait")["ranks"]}) == 2
    (rank,) = site.json("nputrace", "--iterations", 1, "--pids", listed[1]["pid"])["ranks"]
    assert rank["job"] == listed[1]["job"]


@pytest.mark.full
def test_two_torchruns_with_renamed_workers_are_told_apart(site):
    rename = "\n    open('/proc/self/comm', 'w').write('VLLM::a) b'); sys.argv[0] = 'worker\\x1b'"
    first, second = (site.start_job(rename + TRAINING_LOOP, ranks=2, listed=n) for n in (2, 4))
    first.run_until(2)
    second.run_until(7)
    listed = site.processes(4)
    steps_of_job = {p["job"]: p["step"] for p in listed}
    assert sorted(steps_of_job.values()) == [2, 7] and "\x1b" not in site.ctl("status").stdout
    key = max(steps_of_job, key=steps_of_job.get)
    ranks = site.capture(second, "--job", key, "--iterations", 1, run=2)
    assert sorted(rank["pid"] for rank in ranks) == sorted(second.pids)
    traces.assert_iterations(ranks[0]["path"], [8])


def test_exited_unshimmed_and_dying_targets_get_different_messages(site):
    exited = site.spawn(["true"])
    exited.wait()
    plain = site.spawn(["sleep", 300])
    for pid, message in ((exited.pid, "has exited"), (plain.pid, "has no shim")):
        assert message in site.ctl("nputrace", "--iterations", 1, "--pids", pid, code=1).stderr

    job = site.start_job()
    some = site.json("nputrace", "--iterations", 5, "--pids", f"{job.pid},{plain.pid}", code=3)
    assert sorted(rank["state"] for rank in some["ranks"]) == ["armed", "refused"]
    job.run(3)
    job.kill()
    assert "died during the capture" in site.ctl("wait", code=1).stdout


def test_a_stopped_process_is_not_called_armed_and_captures_nothing_later(site):
    job = site.start_job()
    job.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)
    assert "did not answer" in site.json("nputrace", "--iterations", 1, code=1)["ranks"][0]["error"]
    job.signal(signal.SIGCONT)
    site.daemon.expect("is cancelled")
    job.run(3)
    job.finish()
    assert os.listdir(site.folder / "profiling_result") == []


@pytest.mark.parametrize("switch", ["NPUD_ENABLE", "MSMONITOR_USE_DAEMON"])
def test_a_process_with_no_framework_is_left_alone(site, switch):
    def observe(**env):
        probe = "import sys; m = set(sys.modules); import os; print(*m, len(os.listdir('/proc/self/task')))"
        result = subprocess.run(
            [sys.executable, "-c", probe],
            env={**site.env, **env},
            capture_output=True,
            text=True,
            check=True,
        )
        assert result.stderr == ""
        return set(result.stdout.split())

    assert observe(**{switch: "1"}) - observe() <= {"_npushim_boot", "__future__"}
    assert "1" in observe(**{switch: "1"})


def test_npud_enable_0_overrides_everything(site):
    source = "import npushim; npushim.init(); npushim.step(); npushim.set_step(3); may_run(0)"
    job = site.start_job(source, listed=0, env={"NPUD_ENABLE": "0", "MSMONITOR_USE_DAEMON": "1"})
    assert "npushim\n" not in [p.read_text() for p in Path(f"/proc/{job.pid}/task").glob("*/comm")]


def test_a_forked_child_that_trains_registers_itself_and_finishes_its_trace(site):
    job = site.start_job("""
        import multiprocessing
        model, optimizer = make_model()
        def train():
            for i in iterations():
                backward(model, i)
                optimizer.step()
        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        child.join()
    """)
    job.run_until(1)
    assert {p["pid"]: p["step"] for p in site.processes(2)} == {job.pid: 0, job.pids[0]: 1}
    site.ctl("nputrace", "--pids", job.pids[0], "--start-step", 2, "--iterations", 5)
    job.run_until(4)
    job.finish()
    (rank,) = site.json("wait", code=3)["ranks"]
    assert traces.inside_steps(rank["path"]) == {2: ["2"], 3: ["3"], 4: []}


def test_other_users_reach_a_job_only_through_the_admin_group(bare_site, root):
    site = bare_site
    site.start_daemon("--admin-group", "daemon")
    job = site.start_job()
    npuctl = shutil.copy(BIN / "npuctl", site.folder)
    stranger = site.spawn([*NOBODY, npuctl, "nputrace", "--iterations", 1, "--pids", job.pid])
    stranger.expect("belongs to another user")
    assert (
        site.spawn([*NOBODY[:3], "--groups=daemon", npuctl, "nputrace", "--iterations", 1]).wait()
        == 0
    )


def test_a_daemon_in_a_folder_that_others_can_write_is_not_obeyed(bare_site, root):
    site = bare_site
    site.runtime_dir.mkdir()
    os.chown(site.runtime_dir, 65534, 65534)
    site.runtime_dir.chmod(0o777)
    daemon = site.spawn([*NOBODY, shutil.copy(BIN / "npud", site.folder), "--verbose"])
    daemon.expect("is ready")
    job = site.start_job(listed=0)
    assert "belongs to another user" in site.ctl("status", code=4).stderr
    assert "joined" not in daemon.output
    site.runtime_dir.chmod(0o755)
    site.processes(1)
    site.capture(job, "--iterations", 1, run=2)
