"""The wall clock is set while a capture records."""

import subprocess
from pathlib import Path

import pytest

import ascend
from harness import ROOT

JUMPED = "the wall clock jumped"


@pytest.fixture
def clock(site):
    """The variables for a job whose clock `jump` can set."""
    library = site.folder / "clock.so"
    source = ROOT / "tests" / "stand_ins" / "settable_clock.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library)}


def capture(site, job, *jumps):
    """Three steps, with a jump in the second, and another in the third."""
    start = job.run(1) + 1
    site.ctl("nputrace", "--start-step", start, "--iterations", 3)
    for step, seconds in enumerate(jumps, start + 1):
        job.run_until(step)
        job.evaluate(f"__import__('ctypes').CDLL(None).jump({seconds})")
    job.run_until(start + 4)
    return site.json("wait", code=None)["ranks"][0]


def said(lines):
    return [line for line in lines if JUMPED in line]


@pytest.mark.full
def test_a_jump_is_a_warning_in_the_result_and_in_each_analysis(site, clock):
    job = site.start_job(env=clock)
    for jumps, told in [
        ([1], "forward by 1.00 s"),
        ([-1], "back by 1.00 s"),
        ([3600], "forward by 3600.00 s"),
        ([-3600], "back by 3600.00 s"),
        ([2, -2], "by 2.00 s"),
    ]:
        rank = capture(site, job, *jumps)
        assert told in said(rank["warnings"])[0], rank
        assert said(site.json("analyze", "summary", "-d", rank["path"])["headlines"])

    steady = capture(site, job)
    assert steady["state"] == "done" and not said(steady["warnings"])
    assert not said(site.json("analyze", "summary", "-d", steady["path"])["headlines"])
    for words in (
        ["cluster"],
        ["advisor", "all"],
        ["merge", "-o", "merged.json"],
        ["compare", "-bp", steady["path"]],
    ):
        assert said(site.json("analyze", *words, "-d", rank["path"])["headlines"])
    job.finish()


@pytest.mark.full
def test_a_jump_marks_an_ascend_folder(site, clock):
    rank = capture(site, ascend.Stack(site).start(env=clock), 1)
    assert said(rank["warnings"]) and Path(rank["path"], "npushim_clock_jump.json").is_file()
