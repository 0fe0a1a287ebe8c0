"""Profiles that others recorded, against the vendor's own figures and msprof-analyze."""

import csv
import json
import re
import shutil
import sqlite3
import subprocess

import pytest

import profiles
from harness import SHARED
from packages import msprof_analyze, python_with

PROFILES = SHARED / "profiles"
needs_profiles = pytest.mark.skipif(
    not PROFILES.exists(), reason="the real profiles are not beside the checkout"
)


def flattened(value, path=()):
    """Paths and leaves, with numbers that may differ in how they were summed."""
    if not isinstance(value, (dict, list)) or not value:
        return {path: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        key: leaf for name, item in items for key, leaf in flattened(item, (*path, name)).items()
    }


def content(path):
    if path.suffix == ".csv":
        rows = csv.DictReader(path.open())
        return {
            (r["Step"], r["Type"], r["Index"]): {
                k: float(v) if re.fullmatch(r"[\d.]+", v) else v for k, v in r.items()
            }
            for r in rows
        }
    found = json.loads(path.read_text())
    return (
        {k: sorted(v, key=str) for k, v in found.items()}
        if path.stem == "communication_group"
        else found
    )


def assert_same_files(ours, theirs):
    expected = [*theirs.glob("*.json"), *theirs.glob("*.csv")]
    assert len(expected) >= 2
    for path in expected:
        mine, wanted = content(ours / path.name), content(path)
        if path.stem == "communication_group":
            for groups in (mine, wanted):
                groups["comm_group_parallel_info"].sort(key=lambda group: group["group_name"])
        if path.suffix == ".csv":  # Files from 2023 have no Preparing.
            mine = {key: {name: row[name] for name in wanted[key]} for key, row in mine.items()}
        assert {
            key: getattr(leaf, "expected", leaf) for key, leaf in flattened(mine).items()
        } == flattened(wanted), path.name


@needs_profiles
@pytest.mark.parametrize("name", ["text-l0", "text-l1", "text-l2", "db-l1"])
def test_step_times_from_kernels_are_the_vendors(bare_site, name):
    """They are computed from a copy that lacks the vendor's, and again from the timeline alone."""
    folder = shutil.copytree(PROFILES / f"ascend-{name}-2rank", bare_site.folder / "in")
    expected = []
    for table in sorted([*folder.glob("*/*/step_trace_time.csv"), *folder.glob("*/*/analysis.db")]):
        if table.suffix == ".db":
            expected += sqlite3.connect(table).execute(
                "SELECT computing, communication_not_overlapped, free FROM StepTraceTime"
            )
        else:
            expected += [
                [float(row[k]) for k in ("Computing", "Communication(Not Overlapped)", "Free")]
                for row in csv.DictReader(table.open())
            ]
        table.unlink()
    for _ in range(2):
        steps = [
            step
            for rank in bare_site.json("analyze", "summary", folder)["ranks"]
            for step in rank["steps"]
        ]
        found = [
            [step[key] for key in ("computing_us", "communication_not_overlapped_us", "free_us")]
            for step in steps
        ]
        assert len(found) == 2 and found == [pytest.approx(row, abs=1) for row in expected]
        for table in folder.glob("*/*/kernel_details.csv"):
            table.unlink()


@needs_profiles
@pytest.mark.parametrize("level", ["l0", "l1", "l2"])
def test_cluster_files_are_msprof_analyzes(bare_site, level):
    name = f"ascend-text-{level}-2rank"
    verdict = bare_site.json("analyze", "cluster", "-d", PROFILES / name, "-m", "all", "-o", ".")
    assert verdict["slow_ranks"] == verdict["slow_links"] == []
    assert_same_files(
        bare_site.folder / "cluster_analysis_output",
        PROFILES / "expected" / name / "cluster_analysis_output",
    )


METRICS = {
    "Cube Time": "cube",
    "Vector Time": "vector",
    "Conv Time(Forward)": "conv_forward",
    "Conv Time(Backward)": "conv_backward",
    "Other Time": "other",
    "Computing Time": "computing",
    "Uncovered Communication Time": "communication_not_overlapped",
    "Free Time": "free",
    "E2E Time": "e2e",
}


@needs_profiles
@pytest.mark.parametrize(
    "name",
    [
        "ascend-text-l0-2rank",
        "ascend-text-l1-2rank",
        "ascend-text-l2-2rank",
        "gpu-hta-diff",
        "gpu-kineto-resnet50",
    ],
)
def test_overall_metrics_are_msprof_analyzes(bare_site, name):
    base, other = sorted((PROFILES / name).iterdir())
    result = bare_site.json("analyze", "compare", "-d", other, "-bp", base)
    (table,) = (PROFILES / "expected" / name).glob("compare*.txt")
    headings, *rows = [
        line.split("|")[2:-1] for line in table.read_text().splitlines() if line.count("|") > 3
    ]
    metrics = {**METRICS, "SDMA Time": "copies" if "gpu" in name else "tensor_move"}
    for row, ours in zip(rows, (result["base"], result["comparison"]), strict=True):
        for heading, cell in zip(map(str.strip, headings), map(str.strip, row)):
            if heading in ("Mem Usage", "SDMA Bandwidth"):
                assert cell in (f"{ours['memory_gb']:.2f}G", f"{ours['sdma_gb_s']:.3f}GB/s")
                continue
            (key,) = [key for start, key in metrics.items() if heading.startswith(start)]
            count = f"({ours[key + '_count']})" if "(Num)" in heading else ""
            assert cell.startswith(f"{ours[key + '_us'] / 1e6:.3f}s{count}"), heading


@needs_profiles
@pytest.mark.parametrize(
    "name",
    [
        "ascend-trimmed-2rank",
        "ascend-verl-excerpts",
        "ascend-db-l1-2rank",
        "gpu-hta-nccl",
        "gpu-hta-sampled-2rank",
    ],
)
def test_every_analysis_takes_every_set(bare_site, name):
    count = len(bare_site.json("analyze", "summary", PROFILES / name)["ranks"])
    assert bare_site.json("analyze", "cluster", PROFILES / name, "-o", ".")["slow_ranks"] == []
    assert bare_site.json("analyze", "advisor", "-d", PROFILES / name)["headlines"]
    merged = bare_site.json("analyze", "merge", PROFILES / name, "-o", "m.json")
    assert len(merged["ranks"]) == count
    assert (
        len(json.loads((bare_site.folder / "m.json").read_text())["traceEvents"])
        == merged["events"]
        > 0
    )


HTA = """
import json, sys
from hta.trace_analysis import TraceAnalysis
table = TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
print(json.dumps([float(each) for each in table.sort_values("rank")["compute_time(us)"]]))
"""


@needs_profiles
@pytest.mark.full
@pytest.mark.parametrize("name", ["gpu-hta-sampled-2rank", "gpu-hta-diff/control"])
def test_gpu_computing_time_is_that_of_holistic_trace_analysis(bare_site, name):
    command = [python_with("hta", "HolisticTraceAnalysis==0.5.0"), "-c", HTA, PROFILES / name]
    theirs = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    ranks = bare_site.json("analyze", "summary", PROFILES / name)["ranks"]
    # It leaves out the last of several steps.
    ours = [sum(s["computing_us"] for s in rank["steps"][:-1] or rank["steps"]) for rank in ranks]
    assert ours == pytest.approx(theirs, rel=0.01)


def run_oracle(*words):
    program = msprof_analyze()
    subprocess.run([program, *words], check=True, capture_output=True)
    return program


@pytest.mark.full
def test_a_pipelines_files_are_the_same_as_msprof_analyze_writes(bare_site):
    folder = profiles.write_pipeline(bare_site.folder / "in")
    for output in folder.glob("*/ASCEND_PROFILER_OUTPUT"):
        (output / "communication_matrix.json").write_text("{}")
    bare_site.ctl("analyze", "cluster", folder, "-o", ".")
    run_oracle("cluster", "-d", folder, "-m", "all")
    assert_same_files(
        bare_site.folder / "cluster_analysis_output", folder / "cluster_analysis_output"
    )


@needs_profiles
@pytest.mark.full
def test_the_database_is_the_same_as_msprof_analyze_writes_and_it_serves_as_an_engine(bare_site):
    folder = shutil.copytree(PROFILES / "ascend-db-l1-2rank", bare_site.folder / "in")
    subprocess.run(["chmod", "-R", "u+w,go-w", folder], check=True)
    bare_site.ctl("analyze", "cluster", folder, "-o", ".")
    program = run_oracle("cluster", "-d", folder, "-m", "all")
    ours, theirs = (
        sqlite3.connect(root / "cluster_analysis_output/cluster_analysis.db")
        for root in (bare_site.folder, folder)
    )
    for (table,) in theirs.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table'"
    ).fetchall():
        mine, wanted = (
            {
                tuple(round(v, 3) if isinstance(v, float) else v for v in row)
                for row in db.execute(f"SELECT * FROM {table}")
            }
            for db in (ours, theirs)
        )
        assert mine == wanted, table

    bare_site.env["PATH"] = f"{program.parent}:{bare_site.env['PATH']}"
    engine = ["analyze", "advisor", "all", "--engine", "msprof-analyze", "-d"]
    assert bare_site.json(*engine, folder / "rank0_ascend_pt")["files"]
    (bare_site.folder / "empty").mkdir()
    assert "wrote no report" in bare_site.json(*engine, "empty", "-o", "other", code=1)["error"]
