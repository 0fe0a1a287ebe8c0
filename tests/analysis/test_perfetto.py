"""Captures and merged timelines, in the real Perfetto."""

import json
import subprocess

import pytest

from harness import ROOT, SHARED
from packages import debian_programs, python_with

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("root")]


def open_in_perfetto(*paths):
    if not debian_programs(["chromium"], ["chromium"]):
        pytest.skip("chromium cannot be installed")
    python = python_with("perfetto", "viztracer==1.1.1", "playwright")
    offline = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*offline, python, ROOT / "tests/jobs/perfetto_query.py", *paths]
    return json.loads(subprocess.check_output(command, timeout=600))


def ranks_in(view):
    return {name.partition(":")[0] for name in view["processes"]}


def test_a_capture_and_its_merged_timeline_open_whole(site):
    job = site.start_job(ranks=2)
    ranks = site.capture(job, "--start-step", 3, "--iterations", 2, "--record-shapes", run=6)
    merged = site.json("analyze", "merge", "profiling_result")["path"]
    *each, both = open_in_perfetto(*(rank["path"] for rank in ranks), site.folder / merged)
    assert [view["errors"] for view in (*each, both)] == [[], [], []]
    assert each[0]["steps"] == ["ProfilerStep#3", "ProfilerStep#4"] and len(both["steps"]) == 4
    assert ranks_in(both) == {"rank 0", "rank 1"}
    for count in ("slices", "flows"):
        assert int(both[count][0]) == sum(int(view[count][0]) for view in each) > 0


@pytest.mark.parametrize("name", ["ascend-text-l1", "ascend-db-l1", "gpu-hta-sampled"])
def test_real_profiles_open_once_they_are_merged(bare_site, name):
    folder = SHARED / "profiles" / f"{name}-2rank"
    if not folder.exists():
        pytest.skip("the real profiles are not beside the checkout")
    bare_site.ctl("analyze", "merge", folder, "-o", "m.json")
    events = json.loads((bare_site.folder / "m.json").read_text())["traceEvents"]
    (view,) = open_in_perfetto(bare_site.folder / "m.json")
    assert view["errors"] == [] and ranks_in(view) == {"rank 0", "rank 1"}
    assert int(view["slices"][0]) == sum(e["ph"] == "X" and float(e["dur"]) > 0 for e in events)
