"""Reads what a trace really holds."""

import gzip
import json
from decimal import Decimal
from pathlib import Path


def load(path):
    data = Path(path).read_bytes()
    return json.loads(
        gzip.decompress(data) if str(path).endswith(".gz") else data, parse_float=Decimal
    )


def spans(path):
    """(start, end, name) of each span on the thread that steps, outer ones first."""
    trace = load(path)
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    kinds = ("cpu_op", "user_annotation", None)  # A PyTorch built without Kineto names none.
    events = [e for e in events if e["ph"] == "X" and e.get("cat") in kinds]
    thread = next((e["tid"] for e in events if e["name"].startswith("ProfilerStep#")), None)
    found = [
        (Decimal(e["ts"]), Decimal(e["ts"]) + Decimal(e["dur"]), e["name"])
        for e in events
        if thread in (None, e["tid"])
    ]
    return sorted(found, key=lambda span: (span[0], -span[1]))


def names(path):
    return [name for _, _, name in spans(path)]


def inside_steps(path, prefix="iteration-"):
    """For each ProfilerStep, the names with `prefix` inside it. None collects those in no step."""
    found = spans(path)
    steps = [span for span in found if span[2].startswith("ProfilerStep#")]
    result = {int(name.split("#")[1]): [] for _, _, name in steps}
    for start, end, name in found:
        if name.startswith(prefix):
            owner = next((s[2] for s in steps if s[0] <= start and end <= s[1]), None)
            result.setdefault(owner and int(owner.split("#")[1]), []).append(name[len(prefix) :])
    return result


def assert_iterations(path, iterations):
    """The trace holds exactly these loop iterations, each under the step of the same number."""
    assert inside_steps(path) == {i: [str(i)] for i in iterations}


def assert_nested(path):
    open_ends = []
    for start, end, name in spans(path):
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        assert not open_ends or end <= open_ends[-1], f"{name} overlaps its parent's end"
        open_ends.append(end)
