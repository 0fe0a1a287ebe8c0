"""What a request may say, where its output goes, and the limits on it."""

import os
import stat
from pathlib import Path

import pytest

import traces
from harness import TRAINING_LOOP, eventually

HOT_LOOP = """
    model, optimizer = make_model()
    x = torch.ones(2)
    for i in iterations():
        for _ in range(500):
            x.add(x)
        optimizer.step()
"""


def refusal(site, *flags):
    (rank,) = site.json("nputrace", "--iterations", 1, *flags, code=1)["ranks"]
    assert rank["state"] == "refused"
    return rank["error"]


def test_a_passed_step_or_a_second_request_is_refused(site):
    job = site.start_job()
    job.run_until(12)
    assert "step 10 has passed (the process is at step 12)" in refusal(site, "--start-step", 10)
    assert "warm-up" in refusal(site, "--start-step", 14, "--warmup", 2)
    assert "--activities CPU" in refusal(site, "--activities", "NPU")
    assert not (site.folder / "profiling_result").exists()
    first = site.json("nputrace", "--start-step", 13, "--iterations", 2)["id"]
    assert f"capture {first} is armed" in refusal(site)
    job.run_until(14)
    assert f"capture {first} is running" in refusal(site)
    job.run_until(15)
    traces.assert_iterations(site.json("wait", first)["ranks"][0]["path"], [13, 14])


def test_output_goes_exactly_where_it_was_asked_for(site):
    job = site.start_job("\n    os.umask(0)" + TRAINING_LOOP)
    for name in ("a b", 'it\'s "q"', "k=v#1", "训练/结果", "back\\slash\n$(x) %s", "x.json"):
        (rank,) = site.capture(job, "--iterations", 1, "--log-file", site.folder / name, run=2)
        path = Path(rank["path"])
        assert list((site.folder / name).iterdir()) == [path]
        assert [stat.S_IMODE(p.stat().st_mode) for p in (path.parent, path)] == [0o750, 0o640]
        traces.assert_iterations(path, [rank["start_step"]])
    assert job.evaluate("os.umask(0)") == 0

    (site.folder / "file").write_text("mine")
    assert "is a file" in refusal(site, "--log-file", "file")
    assert "cannot make /proc/out" in refusal(site, "--log-file", "/proc/out")
    site.ctl("nputrace", "--iterations", 1, "--log-file", "swapped")
    (site.folder / "swapped").rmdir()
    (site.folder / "swapped").touch()
    job.run(2)
    assert "is a file" in site.json("wait", code=1)["ranks"][0]["error"]
    assert (site.folder / "file").read_text() == "mine"
    assert not (site.folder / "profiling_result").exists()


def test_an_ordinary_users_job_and_folders_that_others_control(site, root):
    for name, owner, mode in (
        ("roots", 0, 0o755),
        ("theirs", 1, 0o777),
        ("home", 65534, 0o700),
        ("tmp", 0, 0o1777),
    ):
        (site.folder / name).mkdir()
        (site.folder / name).chmod(mode)
        os.chown(site.folder / name, owner, owner)
    for name, owner in (("roots_link", 0), ("their_link", 1)):
        (site.folder / name).symlink_to("home")
        os.lchown(site.folder / name, owner, owner)
    # It becomes that user after its imports, since this Python may be in root's home.
    job = site.start_job(
        "\n    import torch._dynamo, torch._inductor.config\n    os.setuid(65534)" + TRAINING_LOOP
    )
    assert "cannot write to" in refusal(site, "--log-file", "roots")
    assert "world-writable folder that another user" in refusal(site, "--log-file", "theirs/out")
    assert "link that another user controls" in refusal(site, "--log-file", "their_link/out")
    for asked, real in (("roots_link/out", "home/out"), ("tmp/profile_data", "tmp/profile_data")):
        (rank,) = site.capture(
            job, "--iterations", 1, "--activities", "CPU", "--log-file", asked, run=2
        )
        assert (Path(rank["path"]).parent, rank["warnings"]) == (site.folder / real, [])
        assert os.stat(rank["path"]).st_uid == 65534


def test_flags_are_read_as_meant_and_ignored_ones_are_reported(site):
    job = site.start_job()
    flags = [
        "--Iterations=1",
        "--duration_ms",
        5,
        "--activities",
        "cpu,",
        "npu",
        "--rank-list",
        " 0-3,8",
    ]
    flags += [
        "--record-shapes",
        "True",
        "--with-stack=FALSE",
        "--profiler-level",
        "LEVEL1",
        "--export-type=db",
    ]
    armed = site.json("nputrace", *flags, code=3)
    assert [w.split(",")[0] for w in armed["warnings"]] == [
        "--duration-ms is ignored",
        "no host has these ranks of --rank-list: 1-3",
    ]
    ignored = [w.split()[0] for w in armed["ranks"][0]["warnings"] if "is ignored" in w]
    assert ignored == ["--profiler-level", "--export-type"]
    job.run(2)
    trace = traces.load(site.json("wait", code=3)["ranks"][0]["path"])
    assert trace["record_shapes"] == 1 and "with_stack" not in trace

    everything = ["--profile-memory", "--with-stack", "--with-flops", "--with-modules"]
    trace = traces.load(site.capture(job, "--iterations", 1, *everything, run=2)[0]["path"])
    assert [trace[flag[2:].replace("-", "_")] for flag in everything] == [1] * 4
    assert {"python_function", "cpu_instant_event"} <= {e.get("cat") for e in trace["traceEvents"]}
    job.finish()


def test_an_odd_event_name_gives_a_sound_trace_or_an_honest_report(site):
    job = site.start_job("""
        model, optimizer = make_model()
        name = "plain"
        for i in iterations():
            torch.ops.profiler._record_function_exit._RecordFunction(
                torch.ops.profiler._record_function_enter_new(name))
            optimizer.step()
    """)
    for name in ('a"b', b"a\xffb", "a\x01\\b"):
        job.evaluate(f"globals().update(name={name!r})")
        (rank,) = site.capture(job, "--iterations", 1, run=2, code=None)
        try:
            traces.load(rank["path"])
        except ValueError:
            assert rank["state"] == "partial" and "damaged at byte" in rank["error"]
        else:
            assert rank["state"] == "done"


@pytest.mark.parametrize(
    ("flag", "value"), [("--max-duration", "200ms"), ("--storage-limit", "8MB")]
)
def test_a_long_window_on_a_hot_loop_ends_early_with_a_sound_trace(site, flag, value):
    job = site.start_job(HOT_LOOP)
    job.run_freely()
    (rank,) = site.json("nputrace", "--iterations", 10**6, flag, value, "--wait", code=3)["ranks"]
    assert f"ended at its {flag}" in rank["error"]
    assert flag != "--storage-limit" or rank["size_bytes"] <= 8 << 20
    assert len(traces.inside_steps(rank["path"])) >= rank["steps_captured"] > 0
    job.finish()


def test_a_small_or_full_disk(site, root):
    mounts = (
        "mkdir tiny small && mount -t tmpfs -o size=1m x tiny && mount -t tmpfs -o size=80m x small"
    )
    job = site.start_job(
        HOT_LOOP, wrapper=["unshare", "-m", "sh", "-c", f'{mounts} && exec "$@"', "-"]
    )
    small = Path(f"/proc/{job.pid}/root{site.folder}/small")
    assert "has only 1 MB free" in refusal(site, "--log-file", "tiny")

    site.ctl("nputrace", "--iterations", 1, "--log-file", "small")
    with pytest.raises(OSError, match="No space"):
        (small / "filler").write_bytes(bytes(81 << 20))
    job.run(2)
    assert "disk" in site.json("wait", code=1)["ranks"][0]["error"]
    (small / "filler").unlink()
    assert list(small.iterdir()) == []

    job.run_freely()
    (rank,) = site.json("nputrace", "--iterations", 10**6, "--log-file", "small", "--wait", code=3)[
        "ranks"
    ]
    assert "ended early, because the disk has only" in rank["error"]
    assert traces.inside_steps(eventually(lambda: next(small.iterdir(), None)))
    job.finish()
