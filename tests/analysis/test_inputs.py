"""Input as people have it: damaged in one place, saved by a spreadsheet, or among other files."""

import json
import os

import pytest

from profiles import EPOCH_US, gpu_step, span, write_ascend, write_kineto
from reports import times


@pytest.mark.parametrize("name", ['say "hi', "C:\\x\\", "a\tb", '"}', "a\\u12"])
def test_a_name_that_was_written_as_it_is_costs_only_its_event(bare_site, name):
    events = [*gpu_step(1, 0, 100, 50), span("cpu_op", "@", 170, 1), *gpu_step(2, 160, 70, 20)]
    (bare_site.folder / "t.json").write_text(json.dumps({"traceEvents": events}).replace("@", name))
    (rank,) = bare_site.json("analyze", "summary", "t.json")["ranks"]
    assert times(rank) == [(1, 100, 50, 10), (2, 70, 20, 10)]
    assert "1 damaged event" in rank["notes"][-1]


@pytest.mark.parametrize(
    ("separator", "point", "end"), [(",", ".", "\r"), (";", ",", "\r\n"), ("\t", ",", "\n")]
)
def test_one_table_gives_the_same_however_a_spreadsheet_has_saved_it(
    bare_site, separator, point, end
):
    rows = [["NAME", "Start Time(us)", "Duration(us)"]]
    rows += [["Add", f"{EPOCH_US + 10 * n}{point}5", f"2{point}5"] for n in range(3)]
    rows += [["Add", "#VALUE!", "1"]]
    text = "".join(separator.join(row) + end for row in rows)
    (bare_site.folder / "Kernels.CSV").write_text(text, encoding="utf-8-sig")
    (rank,) = bare_site.json("analyze", "summary", "Kernels.CSV")["ranks"]
    assert times(rank) == [(None, 7.5, 0, 15)] and "1 damaged row" in rank["notes"][0]
    assert "row 5," in rank["notes"][0]
    (bare_site.folder / "Kernels.CSV").write_text(text, encoding="utf-16")
    assert "UTF-16" in bare_site.ctl("analyze", "summary", "Kernels.CSV", code=1).stderr


def test_ranks_of_different_captures_are_not_compared(bare_site):
    for age, (capture, ranks) in enumerate([("old", 4), ("new", 2)]):
        for rank in range(ranks):
            path = bare_site.folder / f"n_rank{rank}_pid{rank}.{capture}.pt.trace.json"
            os.utime(write_kineto(path, gpu_step(1, 0, 100, 50), rank), (age, age))
    result = bare_site.json("analyze", "cluster", ".")
    assert result["rank_count"] == 2 and result["notes"][0].endswith("is used: new")
    assert "no capture with that id" in bare_site.ctl("analyze", "cluster", "new", code=1).stderr


@pytest.mark.parametrize(
    ("separator", "duration", "computing_us"),
    [(",", "79,089.5", 79_089.5), (";", "79.089,5", 79_089.5), (",", "1,079,089", 1_079_089)],
)
def test_digits_in_groups_are_read_unless_they_are_ambiguous(
    bare_site, separator, duration, computing_us
):
    def write(*cells):
        rows = [
            ("Name", "Start Time(us)", "Duration(us)"),
            *(("Add", "10", f'"{c}"') for c in cells),
        ]
        (bare_site.folder / "k.csv").write_text("\n".join(map(separator.join, rows)))

    write(duration)
    (rank,) = bare_site.json("analyze", "summary", "k.csv")["ranks"]
    assert times(rank) == [(None, computing_us, 0, 0)]
    if separator == ",":
        write(1, 2, "79,089")
        assert (
            "thousands separator or a decimal mark"
            in bare_site.ctl("analyze", "summary", "k.csv", code=1).stderr
        )


@pytest.mark.parametrize(
    ("duration", "note"), [(-50, "1 damaged row"), (9e12, "impossible duration")]
)
def test_a_row_that_cannot_be_right_is_left_out_with_a_note(bare_site, duration, note):
    text = f"Name,Start Time(us),Duration(us)\nAdd,10,5\nMul,12,{duration:.0f}\nAdd,20,5\n"
    (bare_site.folder / "k.csv").write_text(text)
    (rank,) = bare_site.json("analyze", "summary", "k.csv")["ranks"]
    assert times(rank) == [(None, 10, 0, 5)] and note in rank["notes"][0]


def test_a_kernel_an_hour_after_its_launch_is_left_out_with_a_note(bare_site):
    stray = [
        span("cuda_runtime", "cudaLaunchKernel", 20, 1, correlation=77),
        span("kernel", "stray", 3_600_000_000, 5, 0, 7, correlation=77),
    ]
    write_kineto(bare_site.folder / "t.json", [*gpu_step(1, 0, 100, 50), *stray])
    (rank,) = bare_site.json("analyze", "summary", "t.json")["ranks"]
    assert times(rank) == [(1, 100, 50, 10)] and "impossible start" in rank["notes"][0]


def test_a_log_or_an_empty_file_among_traces_is_left_out_with_a_note(bare_site):
    write_kineto(bare_site.folder / "t.json", gpu_step(1, 0, 100, 50))
    (bare_site.folder / "log.json").write_text('{"loss": 1}\n{"loss": 2}\n')
    (bare_site.folder / "empty.json").touch()
    assert str(bare_site.json("analyze", "summary", ".")["notes"]).count("is not a trace") == 2


def test_a_device_that_was_not_recorded_or_is_unknown_is_flagged(bare_site):
    site, operator = bare_site, span("cpu_op", "aten::mm", 10, 50)
    write_kineto(site.folder / "a.json", gpu_step(1, 0, 100, 50))
    write_kineto(
        site.folder / "b.json", [operator, span("cuda_runtime", "cudaLaunchKernel", 20, 1)]
    )
    refusal = site.ctl("analyze", "compare", "-bp", "a.json", "-d", "b.json", code=1).stderr
    assert "b.json: the trace has kernel launches but no kernels" in refusal
    assert "could not run" in site.json("analyze", "advisor", "-d", "b.json")["headlines"][-1]
    events = [span("mtia_ccp_events", "mm", 20 + n, 1, 0, 7) for n in range(20)]
    write_kineto(site.folder / "c.json", [operator, *events])
    assert "mtia_ccp_events" in str(site.json("analyze", "summary", "c.json")["notes"])


@pytest.mark.parametrize("platform", ["CPU", "GPU"])
def test_reports_of_other_platforms_say_nothing_about_ascend(bare_site, platform):
    site = bare_site
    events = [*gpu_step(1, 0, 100, 50), *gpu_step(2, 160, 70, 20)]
    if platform == "CPU":
        events = [event for event in events if event["cat"] in ("user_annotation", "cpu_op")]
    paths = [write_kineto(site.folder / f"in/{rank}.json", events, rank) for rank in range(2)]
    compare = ["compare", "-bp", paths[0], "-d", paths[1]]
    for words in (["summary", "in"], ["cluster", "in"], ["advisor", "-d", "in"], compare):
        notes = site.json("analyze", *words, "-o", "out")["notes"]
        for word in ("Ascend", "NPU", "CANN", "Level1", "kernel_details", "communication.json"):
            assert word not in str(notes), words
    assert [note.startswith("neither capture has") for note in notes] == [True, True]


def test_a_missing_kernel_table_is_noted_only_if_the_npu_was_captured(bare_site):
    folder = write_ascend(bare_site.folder, events=[span("cpu_op", "aten::mm", 10, 50)])
    assert "kernel_details.csv" not in str(bare_site.json("analyze", "summary", folder)["notes"])
    (folder / "PROF_1").mkdir()
    assert "kernel_details.csv" in str(bare_site.json("analyze", "summary", folder)["notes"])
