"""Input as people have it: damaged in one place, saved by a spreadsheet, or among other files."""

import json
import os

import pytest

from profiles import EPOCH_US, gpu_step, span, write_kineto
from reports import times


@pytest.mark.parametrize("name", ['say "hi', "C:\\x\\", "a\tb", '"}', "a\\u12"])
def test_a_name_that_was_written_as_it_is_costs_only_its_event(bare_site, name):
    events = [*gpu_step(1, 0, 100, 50), span("cpu_op", "@", 170, 1), *gpu_step(2, 160, 70, 20)]
    (bare_site.folder / "t.json").write_text(json.dumps({"traceEvents": events}).replace("@", name))
    (rank,) = bare_site.json("analyze", "summary", "t.json")["ranks"]
    assert times(rank) == [(1, 100, 50, 10), (2, 70, 20, 10)]
    assert "1 damaged event" in rank["notes"][-1]


@pytest.mark.parametrize(("separator", "point"), [(",", "."), (";", ","), ("\t", ",")])
def test_one_table_gives_the_same_however_a_spreadsheet_has_saved_it(bare_site, separator, point):
    rows = [["NAME", "Start Time(us)", "Duration(us)"]]
    rows += [["Add", f"{EPOCH_US + 10 * n}{point}5", f"2{point}5"] for n in range(3)]
    rows += [["Add", "#VALUE!", "1"]]
    text = "".join(separator.join(row) + "\r\n" for row in rows)
    (bare_site.folder / "Kernels.CSV").write_text(text, encoding="utf-8-sig")
    (rank,) = bare_site.json("analyze", "summary", "Kernels.CSV")["ranks"]
    assert times(rank) == [(None, 7.5, 0, 15)] and "1 damaged row" in rank["notes"][0]
    (bare_site.folder / "Kernels.CSV").write_text(text, encoding="utf-16")
    assert "UTF-16" in bare_site.ctl("analyze", "summary", "Kernels.CSV", code=1).stderr


def test_ranks_of_different_captures_are_not_compared(bare_site):
    for age, (capture, ranks) in enumerate([("old", 4), ("new", 2)]):
        for rank in range(ranks):
            path = bare_site.folder / f"n_rank{rank}_pid{rank}.{capture}.pt.trace.json"
            os.utime(write_kineto(path, gpu_step(1, 0, 100, 50), rank), (age, age))
    result = bare_site.json("analyze", "cluster", ".")
    assert result["rank_count"] == 2 and result["notes"][0].endswith("is used: new")
    assert "no capture of that id" in bare_site.ctl("analyze", "cluster", "new", code=1).stderr
