"""The extension under a sanitizer, in a job. scripts/sanitize.sh builds it and runs this file."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import traces
from harness import ROOT

BUILD = Path(os.environ["NPUD_TEST_SANITIZED"])
IS_THREAD = BUILD.name.endswith("thread")
JOB = """
    import npushim, signal
    assert "sanitized" in npushim._native.__file__
    npushim.init()
    signal.signal(signal.SIGUSR1, lambda *_: print("signalled", flush=True))
    for i in iterations():
        with mark(i):
            torch.ones(2) + 1
        if i == 4 and os.environ["FORK"]:
            os.waitpid(os.fork() or os._exit(0), 0)
        npushim.step()
"""


@pytest.fixture
def env(site):
    package = shutil.copytree(ROOT / "shim/python/npushim", site.folder / "sanitized/npushim")
    shutil.copy(BUILD / "shim/_native.abi3.so", package)
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libtsan.so" if IS_THREAD else "libasan.so", "libstdc++.so")
    ]
    # The interpreter may bring a newer C++ runtime, which its PyTorch needs.
    libraries[1] = next(map(str, ROOT.glob(".venv/lib/libstdc++.so.6")), libraries[1])
    return {
        "PYTHONPATH": str(package.parent),
        "LD_PRELOAD": " ".join(libraries),
        "FORK": "" if IS_THREAD else "1",
        "ASAN_OPTIONS": "detect_leaks=0",  # Python and PyTorch leak on purpose.
        # The agent's thread is never joined: it may be inside a hung file system.
        "TSAN_OPTIONS": "ignore_noninstrumented_modules=1 report_thread_leaks=0",
    }


def test_captures_cancels_and_reconnects(site, env):
    job = site.start_job(JOB, env=env)
    job.run(1)
    (rank,) = site.capture(job, "--start-step", 3, "--iterations", 3, run=6)
    traces.assert_iterations(rank["path"], [3, 4, 5])
    job.run_freely()
    assert "<module>" in site.ctl("stacks").stdout
    site.ctl("nputrace", "--duration-ms", 150, "--wait")
    site.ctl("nputrace", "--iterations", 10**6, "--with-stack", "--max-pause", "200ms")
    job.signal(signal.SIGUSR1)
    assert "--max-pause" in site.ctl("wait", code=3).stdout
    job.expect("signalled")
    site.ctl("nputrace", "--iterations", 10**6)
    site.daemon.kill()
    site.start_daemon()
    site.await_rank(lambda rank: rank["state"] == "running")
    site.ctl("cancel")
    site.await_rank(lambda rank: rank["state"] == "cancelled")
    site.ctl("nputrace", "--iterations", 10**6)
    job.finish()
    assert "Sanitizer" not in job.output and "runtime error" not in job.output, job.output


def test_the_sampler_survives_churn(site, env):
    samples = os.environ.get("NPUD_TEST_SAMPLES", "100000")
    env["NO_FORKS"] = "1" if IS_THREAD else ""
    job = site.spawn([sys.executable, ROOT / "tests/jobs/frame_churn.py", samples], env=env)
    assert job.wait() == 0 and job.output.startswith("survived"), job.output
    assert "Sanitizer" not in job.output and "runtime error" not in job.output, job.output
