"""Small traces that each stand for a kind of fault in real ones. They are kept beside the checkout."""

import json

import pytest

from harness import SHARED

CASES = SHARED / "cases"
pytestmark = pytest.mark.skipif(not CASES.exists(), reason="the cases are not beside the checkout")


@pytest.fixture
def analyze(bare_site):
    return lambda command, case, **how: bare_site.json(
        "analyze", command, "-d", CASES / case, "-o", "out", **how
    )


@pytest.mark.parametrize(
    ("case", "totals_ms", "free_share", "note"),
    [
        ("host-one-step-ahead", [100] * 5, 0, ""),
        ("backlog-at-start", [50] * 3, 0, ""),
        ("no-flow-events", [100] * 5, 0, ""),
        ("two-gpus", [100] * 3, 0.5, ""),
        ("impossible-dur", [100] * 3, 0, "1 kernel with an impossible duration"),
        ("control-char", [100] * 3, 0, "1 damaged event"),
        ("backslash", [100] * 3, 0, "1 damaged event"),
        ("stray-json", [100] * 3, 0, "config.json: it is not a trace"),
        ("csv-original/kernel_details.csv", [99], 49 / 99, ""),
    ],
)
def test_step_times(analyze, case, totals_ms, free_share, note):
    result = analyze("summary", case)
    steps = result["ranks"][0]["steps"]
    totals = [
        s["computing_us"] + s["communication_not_overlapped_us"] + s["free_us"] for s in steps
    ]
    assert [round(us / 1000) for us in totals] == totals_ms
    assert sum(s["free_us"] for s in steps) / sum(totals) == pytest.approx(free_share, abs=0.001)
    assert note in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("case", "slow"),
    [
        *((f"collectives-{name}", [2]) for name in ("nccl", "vllm", "deepep")),
        ("prefetch-hides-slow-rank", [2]),
        ("ascend-hcom", [2]),
        ("ascend-moe", [2]),
        ("two-engines", [1]),
        ("vllm-frontend", []),
    ],
)
def test_verdicts(analyze, case, slow):
    result = analyze("cluster", case)
    assert (result["slow_ranks"], result["compared_ranks"]) == (slow, 4)
    assert {(s["rank"], round(s["lost_us"], -3)) for s in result["slow_steps"]} == {
        (rank, 35_000) for rank in slow
    }


@pytest.mark.parametrize(
    ("case", "checks"),
    [
        ("host-one-step-ahead", []),
        ("backlog-at-start", []),
        ("startup-free", []),
        ("collectives-nccl/rank0.json", ["exposed_communication"]),
        ("collectives-nccl", ["slow_rank"]),
    ],
)
def test_advice(analyze, case, checks):
    assert [each["check"] for each in analyze("advisor", case)["findings"]] == checks


def test_data_that_cannot_be_right_is_refused_or_flagged(analyze, bare_site):
    assert "a spreadsheet has rounded" in analyze("summary", "csv-resaved", code=1)["error"]
    result = analyze("summary", "no-kernels")
    assert "launches but no kernels" in result["headlines"][0] and not result["ranks"][0]["steps"]
    for case in ("ts-zero-nomarks", "backslash", "control-char"):
        merged = json.loads((bare_site.folder / analyze("merge", case)["path"]).read_text())
        spans = [each for each in merged["traceEvents"] if each["ph"] == "X"]
        assert max(e["ts"] + e["dur"] for e in spans) - min(e["ts"] for e in spans) == 300_000
