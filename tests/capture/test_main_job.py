"""The whole path, from npuctl to a checked trace, on real PyTorch."""

import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import traces
from harness import BIN, ROOT, TRAINING_LOOP, eventually


def test_the_headline_command_captures_those_iterations_on_every_rank(site):
    job = site.start_job(ranks=2)
    job.run_until(3)
    status = site.processes(2)
    assert [(p["rank"], p["step"], p["backend"], p["state"], p["step_source"]) for p in status] == [
        (rank, 3, "torch", "idle", "SGD.step") for rank in (0, 1)
    ]
    assert sorted(p["pid"] for p in status) == sorted(job.pids)

    armed = site.ctl("nputrace", "--start-step", 10, "--iterations", 2)
    assert re.search(r"^1 +\d+ +armed +10-11$", armed.stdout, re.MULTILINE)
    drivers = ("davinci_manager", "nvidiactl", "kfd", "dxg")
    has_accelerator = any(Path("/dev", name).exists() for name in drivers)
    assert ("only the CPU is captured" in armed.stderr) == has_accelerator
    assert [p["state"] for p in site.processes(2)] == ["armed", "armed"]
    job.run_until(20)

    result = site.json("wait")
    assert result["state"] == "done"
    for number, rank in enumerate(result["ranks"]):
        assert (rank["rank"], rank["start_step"], rank["steps_captured"]) == (number, 10, 2)
        assert rank["pause_ms"] > 0 and rank["error"] is None
        path = Path(rank["path"])
        assert (path.parent, path.stat().st_size) == (
            site.folder / "profiling_result",
            rank["size_bytes"],
        )
        traces.assert_iterations(path, [10, 11])
        traces.assert_nested(path)
        assert traces.inside_steps(path, "Optimizer.step#") == {10: ["SGD.step"], 11: ["SGD.step"]}
        assert "aten::addmm" in traces.names(path)
        assert traces.load(path)["distributedInfo"]["rank"] == number
    assert len(os.listdir(site.folder / "profiling_result")) == 2

    (only,) = site.capture(job, "--iterations", 1, "--rank-list", 1, "--record-shapes", run=3)
    traces.assert_iterations(only["path"], [21])
    assert only["rank"] == 1 and "Input Dims" in Path(only["path"]).read_text()
    assert [c["state"] for c in site.json("captures")["captures"]] == ["done", "done"]
    job.finish()


def test_the_msmonitor_switch_works_through_a_shell_script(site):
    script = site.folder / "train.sh"
    script.write_text(f"{sys.executable} {site.write_job(TRAINING_LOOP)}\n")
    job = site.launch(["bash", script], env={"NPUD_ENABLE": None, "MSMONITOR_USE_DAEMON": "1"})
    site.processes(1)
    (rank,) = site.capture(job, "--start-step", 0, "--iterations", 2, run=2)
    traces.assert_iterations(rank["path"], [0, 1])
    assert traces.load(rank["path"])["distributedInfo"] == {"rank": 0}


def test_a_custom_loop_needs_only_step(site):
    source = """
        import npushim
        for i in iterations():
            with mark(i):
                torch.ones(2) + 1
            npushim.step()
    """
    job = site.start_job(source, listed=0, env={"NPUD_ENABLE": None})
    job.run_until(1)
    assert site.processes(1)[0]["step_source"] == "npushim.step"
    (rank,) = site.capture(job, "--start-step", 4, "--iterations", 3, "--warmup", 2, run=9)
    traces.assert_iterations(rank["path"], [4, 5, 6])


def test_wait_prints_plain_lines_in_a_pipe_and_redraws_on_a_terminal(site):
    job = site.start_job()
    client = site.spawn(
        [BIN / "npuctl", "nputrace", "--start-step", 2, "--iterations", 3, "--wait"]
    )
    client.expect("1 rank armed for step 2\n")
    leader, follower = pty.openpty()
    watcher = subprocess.Popen(
        [BIN / "npuctl", "wait"], stdout=follower, env={**site.env, "TERM": "xterm"}
    )
    assert re.match(rb"\r\x1b\[K. Capture \w+: 1 rank armed", os.read(leader, 4096))
    job.run_until(3)
    client.expect("1 rank running, 1 of 3 steps\n")
    job.run_until(5)
    assert (client.wait(), watcher.wait(60)) == (0, 0)
    os.close(leader)
    os.close(follower)
    assert "\x1b" not in client.output and "\r" not in client.output
    client.expect(
        r"RANK +PID +STATE +STEPS +SIZE +PAUSE +PATH OR REASON\n0 +\d+ +done +2-4 +[\d.]+ KB +[\d.]+ m?s +/"
    )


def test_ctrl_c_says_how_to_go_on_and_cancel_keeps_what_was_recorded(site):
    job = site.start_job()
    client = site.spawn([BIN / "npuctl", "nputrace", "--iterations", 100, "--wait"])
    client.expect("armed")
    client.signal(signal.SIGINT)
    assert client.wait() == 130
    resume = client.expect(r"to wait for it: npuctl (.*)")[1].split()
    cancel = client.expect(r"to cancel it: +npuctl (.*)")[1].split()
    assert site.json(*resume, "--timeout", "0.001ms", code=1)["state"] == "armed"
    assert site.json(*cancel)["state"] == "cancelled"
    assert site.json(*resume, code=1)["ranks"][0]["path"] is None

    site.ctl("nputrace", "--iterations", 1_000_000)
    job.run_freely()
    site.await_rank(lambda rank: rank["steps_captured"] > 1)
    site.ctl("cancel")
    (rank,) = site.json("wait", code=1)["ranks"]
    assert rank["state"] == "cancelled"
    recorded = traces.inside_steps(rank["path"])
    assert all(recorded[i] == [str(i)] for i in range(1, 1 + rank["steps_captured"]))
    job.finish()


def test_sigterm_ends_the_daemon_cleanly_and_a_waiting_client_truthfully(site):
    site.start_job()
    client = site.spawn([BIN / "npuctl", "nputrace", "--iterations", 1, "--wait"])
    client.expect("armed")
    site.daemon.signal(signal.SIGTERM)
    assert (site.daemon.wait(), client.wait()) == (0, 4)
    client.expect("connection to npud was lost(.|\n)*to wait for it")
    assert not list(site.runtime_dir.glob("*.sock"))


def test_the_demo(bare_site):
    demo = bare_site.spawn(
        [ROOT / "scripts" / "demo.sh"], env={"DEMO_OUTPUT": str(bare_site.folder)}
    )
    assert demo.wait() == 0, demo.output
    demo.expect("with mutual TLS")
    paths = sorted(bare_site.folder.glob("*.pt.trace.json"))
    assert [traces.load(path)["distributedInfo"]["rank"] for path in paths] == [0, 1]
    for path in paths:
        demo.expect(re.escape(str(path)))
        assert len(traces.inside_steps(path, "Optimizer.step#")) == 2
        assert "aten::linear" in traces.names(path)
        traces.assert_nested(path)
    left = ["pgrep", "--session", str(demo.pid)]
    eventually(
        lambda: subprocess.run(left, capture_output=True, check=False).returncode, "clean-up"
    )


@pytest.mark.cuda
def test_on_a_real_gpu(site):
    probe = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        pytest.skip("needs a CUDA device")
    job = site.start_job(TRAINING_LOOP.replace("make_model()", "make_model('cuda')"))
    (rank,) = site.capture(job, "--start-step", 10, "--iterations", 2, run=13)
    assert rank["warnings"] == []
    assert any(e.get("cat") == "kernel" for e in traces.load(rank["path"])["traceEvents"])
    job.finish()
