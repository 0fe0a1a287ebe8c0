"""The recorder in an aarch64 Python, under qemu-user. scripts/cross.sh runs this file."""

import os

from test_recorder import assert_samples_are_pythons_own

from harness import ROOT

SYSROOT = os.environ["NPUD_SYSROOT"]
PYTHON = ["qemu-aarch64", "-L", SYSROOT, f"{SYSROOT}/usr/bin/python3.11"]
WHEEL = os.environ["NPUD_TEST_WHEEL"]


def test_sampled_stacks_are_the_ones_that_python_gives(site):
    assert_samples_are_pythons_own(site, PYTHON, WHEEL)


def test_the_sampler_survives_churn(site):
    # qemu-user may deadlock in the child of a process that has threads.
    env = {"PYTHONPATH": WHEEL, "NO_FORKS": "1"}
    job = site.spawn([*PYTHON, ROOT / "tests/jobs/frame_churn.py", 100_000], env=env)
    assert job.wait() == 0 and job.output.startswith("survived"), job.output
