"""npuctl analyze, on real captures of our own and on profiles whose answers are known."""

import gzip
import json
import random

import pytest

import profiles
from profiles import HOSTILE, gpu_step, span, write_ascend, write_kineto
from reports import sheets, times


@pytest.fixture
def site(bare_site):
    return bare_site


@pytest.mark.parametrize("slowed", [None, 1])
def test_on_a_real_gloo_job_only_a_slowed_rank_is_named(bare_site, slowed):
    source = f"""
        import time
        model, optimizer = make_model()
        for i in iterations():
            time.sleep(0.3 if os.environ["RANK"] == "{slowed}" else 0.15)
            backward(model, i)
            optimizer.step()
    """
    bare_site.start_daemon()
    bare_site.start_job(source, ranks=3).run_freely()
    result = bare_site.json("nputrace", "--iterations", 5, "--profile-memory", "--summary")
    for rank, summary in zip(result["ranks"], result["summary"]["ranks"], strict=True):
        assert [step["step"] - rank["start_step"] for step in summary["steps"]] == [0, 1, 2, 3, 4]
        assert all(
            step["free_us"] > 100_000 and step["computing_us"] > 0 for step in summary["steps"]
        ), summary["steps"]
        assert summary["top_operators"] and summary["peak_allocated_bytes"] > 0
    verdict = bare_site.json("analyze", "cluster", "-d", "profiling_result", "-m", "all")
    assert (verdict["slow_ranks"], verdict["compared_ranks"]) == ([slowed] if slowed else [], 3)
    page = (bare_site.folder / verdict["files"][-1]).read_text()
    assert f"Job {result['ranks'][0]['job']}. Capture {result['id']}: 3 ranks on " in page


def test_a_rank_whose_clock_jumped_is_named_and_not_accused(site):
    profiles.write_cluster(site.folder / "ranks", 4, slow=[2])
    assert site.json("analyze", "cluster", "-d", "ranks")["slow_ranks"] == [2]
    (info,) = site.folder.glob("ranks/*/profiler_info_2.json")
    info.with_name("npushim_clock_jump.json").write_text('{"npushim_clock_jump_s": 1}')
    verdict = site.json("analyze", "cluster", "-d", "ranks")
    assert (verdict["slow_ranks"], verdict["compared_ranks"]) == ([], 3)
    assert "clock jumped during the capture of rank 2" in verdict["headlines"][0]


def test_step_times_are_the_lengths_of_unions(site):
    draw = random.Random(7)
    expected = []
    for rank in range(20):
        kernels = [
            (draw.choice(["Add", "hcom_x"]), "N/A", draw.randrange(300), draw.randrange(1, 30))
            for _ in range(15)
        ]
        write_ascend(site.folder, rank, kernels=kernels)
        busy = {at for _, _, start, length in kernels for at in range(start, start + length)}
        computing = {
            at
            for name, _, start, length in kernels
            if name == "Add"
            for at in range(start, start + length)
        }
        expected.append(
            [(1, len(computing), len(busy - computing), max(busy) + 1 - min(busy) - len(busy))]
        )
    assert list(map(times, site.json("analyze", "summary", ".")["ranks"])) == expected


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_trace_gives_the_same_however_it_was_saved(site, save):
    events = [*gpu_step(4, 1000, 100, 50), *gpu_step(5, 1160, 70.5, 20, 'a::"}]\\')]
    events.insert(3, span("cpu_op", "big::op", 1003, 1, padding="}" * 3_000_000))
    (site.folder / "t.json").write_bytes(
        save(json.dumps({"traceEvents": events, "distributedInfo": {"rank": 6}}, indent=1))
    )
    (rank,) = site.json("analyze", "summary", "t.json")["ranks"]
    assert (rank["rank"], rank["platform"], times(rank)) == (
        6,
        "GPU",
        [(4, 100, 50, 10), (5, 70.5, 20, 10)],
    )
    assert {(op["name"], op["self_us"]) for op in rank["top_operators"]} == {
        ("aten::mm", 4),
        ('a::"}]\\', 5),
        ("big::op", 1),
    }


def test_bare_msprof_output_is_read_and_what_it_lacks_is_said(site):
    output = site.folder / "PROF_000001_1/mindstudio_profiler_output"
    output.mkdir(parents=True)
    headings = ["Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)"]
    rows = [
        ["a\nb", "Add", "AI_CORE", "10.5\t", 4],
        ["hcom_allReduce_1", "N/A", "COMMUNICATION", "20.5\t", 5],
    ]
    profiles.write_table(output / "op_summary_20260101000000.csv", [headings, *rows])
    (rank,) = site.json("analyze", "summary", ".")["ranks"]
    assert times(rank) == [(None, 4, 5, 6)] and rank["top_kernels"][0]["name"] == "a\nb"
    assert "so operators, modules" in rank["notes"][0]


def test_a_truncated_or_foreign_file_is_named(site):
    whole = write_kineto(site.folder / "t.json", gpu_step(1, 0, 5, 5)).read_bytes()
    cuts = [whole[:n] for n in random.Random(3).sample(range(len(whole)), 40)]
    for content in [
        *cuts,
        gzip.compress(whole)[:-9],
        b'{"a": 1}',
        b"[]",
        b"[1]",
        b'[{"a": 1}]',
        b"\x89PNG",
        b"[" * 100_000,
        whole * 2,
    ]:
        (site.folder / "t.json").write_bytes(content)
        assert f"{site.folder}/t.json: " in site.ctl("analyze", "summary", ".", code=1).stderr, (
            content
        )
    (site.folder / "t.json").unlink()
    output = (
        write_ascend(site.folder, kernels=[("Add", "AI_CORE", 0, 5)]) / "ASCEND_PROFILER_OUTPUT"
    )
    table = (output / "kernel_details.csv").read_text()
    for name, text in [
        ("kernel_details.csv", table[:-30]),
        ("kernel_details.csv", "a,b\n"),
        ("analysis.db", "x" * 999),
        ("communication.json", '{"step'),
    ]:
        (output / name).write_text(text)
        assert f"/{name}: " in site.json("analyze", "summary", ".", code=1)["error"]


@pytest.mark.parametrize(
    ("trouble", "ranks", "nodes", "links"),
    [
        ({}, [], [], []),
        ({"slow": [5]}, [5], [], []),
        ({"slow": range(8, 16)}, [*range(8, 16)], ["node1"], []),
        ({"slow_link": (7, 8)}, [], [], [(7, 8, 5)]),
    ],
)
def test_cluster_names_the_slow_rank_node_or_link(site, trouble, ranks, nodes, links):
    verdict = site.json(
        "analyze", "cluster", "-d", profiles.write_cluster(site.folder, 32, **trouble)
    )
    assert (verdict["slow_ranks"], verdict["slow_nodes"]) == (ranks, nodes)
    assert [
        (link["from"], link["to"], link["bandwidth_gb_s"]) for link in verdict["slow_links"]
    ] == links
    assert all(19_000 < rank["slower_by_us"] < 21_000 for rank in verdict["evidence"])


@pytest.mark.parametrize("slow", [[], [0]])
def test_ranks_are_compared_within_their_stage(site, slow):
    assert (
        site.json("analyze", "cluster", profiles.write_pipeline(site.folder, slow))["slow_ranks"]
        == slow
    )
    rows = (
        (site.folder / "cluster_analysis_output/cluster_step_trace_time.csv")
        .read_text()
        .splitlines()
    )
    assert rows[4].endswith(",1,1,0") and rows[-1].startswith('1,stage,"(2, 3)",70000.0,')


def test_a_rank_that_only_began_its_capture_late_is_not_slow(site):
    write_ascend(site.folder, 0, steps=[(10_000, 80_000, 10_000)])
    write_ascend(site.folder, 1, steps=[(10_000, 50_000, 10_000)])
    assert site.json("analyze", "cluster", ".")["slow_ranks"] == []


def test_compare_puts_the_worst_first_and_keeps_names_as_text(site):
    for name, lengths in {"base.json.gz": (100, 100, 100), "new.json": (50, 400, 130)}.items():
        events = [
            e
            for n, length in enumerate(lengths)
            for e in gpu_step(n, 1000 * n, length, 10, HOSTILE[n])
        ]
        events += [
            span("python_function", "nn.Module: Net_0", 0, 3000),
            span("python_function", "nn.Module: Linear_0", 1000, 9),
        ]
        events.append(
            {
                "ph": "i",
                "name": "[memory]",
                "ts": 1002,
                "args": {"Device Id": 0, "Bytes": lengths[1] << 20},
            }
        )
        write_kineto(site.folder / name, events)
    words = ["analyze", "compare", "-d", "new.json", "-bp", "base.json.gz", "--output_path=out"]
    assert "\x1b" not in site.ctl(*words).stdout
    result = site.json(*words)
    assert (result["base"]["computing_us"], result["comparison"]["cube_us"]) == (300, 580)
    book = sheets(site.folder / result["files"][0])
    assert all(rows[0][3] == "DIFF" for rows in book.values())
    differences = [
        (row[0], round(float(row[3]), 3)) for row in book["OperatorCompareStatistic"][1:]
    ]
    assert differences == [(HOSTILE[1], 0.3), ("a::\\x1b[2J", 0.03), (HOSTILE[0], -0.05)]
    assert [row[:4] for row in book["MemoryCompareStatistic"][1:]] == [
        [HOSTILE[1], "100", "400", "300"]
    ]
    assert [row[0] for row in book["ModuleCompareStatistic"][1:]] == ["Net_0/Linear_0", "Net_0"]
    assert book["CommunicationCompare"][1][0] == "allreduce"
    assert "<script" not in (site.folder / result["files"][1]).read_text()
    assert (
        "compare needs exactly one"
        in site.ctl("analyze", "compare", "-d", ".", "-bp", "new.json", code=1).stderr
    )


@pytest.mark.parametrize("basis", ["collectives", "fetch"])
def test_merge_aligns_clocks_and_keeps_ranks_apart(site, basis):
    for rank, skew_us in enumerate((0, 7_000_000)):
        events = [
            e for n in range(3) for e in gpu_step(n, 1000 * n, 100 + 50 * rank, 200 - 50 * rank)
        ]
        members = {
            "baseTimeNanoseconds": (profiles.EPOCH_US + skew_us) * 1000,
            "host_name": f"n{rank}",
        }
        write_kineto(site.folder / f"r{rank}.json", events, rank, **members)
    if basis == "fetch":
        hosts = [{"host": f"n{n}", "clock_offset_ns": 10**9 + n * 7 * 10**9} for n in (0, 1)]
        ranks = [{"host": f"n{n}", "path": f"elsewhere/r{n}.json"} for n in (0, 1)]
        (site.folder / "a.manifest").write_text(json.dumps({"hosts": hosts, "ranks": ranks}))
    for _ in range(2):  # The second run does not take the first one's output for a rank.
        assert site.json("analyze", "merge", ".")["ranks"][1:] == [
            {"rank": 1, "clock_offset_ns": 7 * 10**9, "aligned_by": basis}
        ]
    events = json.loads((site.folder / "npud_merged.json").read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"][:6] for e in events if e["name"] == "process_name"}
    ends = [(e["ts"] + e["dur"], names[e["pid"]]) for e in events if e["name"].startswith("nccl")]
    assert len(names) == 4 and len(set(ends)) == 6 and len({end for end, _ in ends}) == 3
    assert (
        len(
            {e["id"] for e in events if e["ph"] == "s"}
            & {e["id"] for e in events if e["ph"] == "f"}
        )
        == 6
    )


@pytest.mark.parametrize("seed", range(4))
def test_any_name_survives_any_split_between_reads(site, seed):
    chance = random.Random(seed)

    def noise():
        return "".join(chance.choices('{}[]",:\\ aé', k=chance.randrange(40)))

    names = [f"op{number}::{noise()}" for number in range(5)]
    events = [
        span("cpu_op", names[number % 5], 10 * number, 1, **{f"x{noise()}": [noise(), {"y": 1}]})
        for number in range(10_000)
    ]
    text = json.dumps({noise(): noise(), "traceEvents": events}, indent=seed or None)
    (site.folder / "t.json").write_text(text.replace('"dur"', r'"\u0064ur"', 100))
    (rank,) = site.json("analyze", "summary", "t.json")["ranks"]
    assert {op["name"]: op["self_us"] for op in rank["top_operators"]} == dict.fromkeys(names, 2000)


def test_the_right_tables_are_read_and_all_of_their_slices(site):
    folder = write_ascend(site.folder / "a", kernels=[("Add", "AI_CORE", 0, 5)])
    output = folder / "ASCEND_PROFILER_OUTPUT"
    (output / "kernel_details_top10.csv").write_text("a,b\n")
    (output / "communication.json").write_text("{}")
    (output / "communication.json.bak").write_text("cut short")
    rows = [["Component", "Total Reserved(MB)"], ["PTA", 100], ["APP", 160]]
    profiles.write_table(output / "memory_record.csv", rows)
    (rank,) = site.json("analyze", "summary", folder)["ranks"]
    assert (times(rank), rank["peak_reserved_bytes"]) == ([(1, 5, 0, 0)], 100 << 20)
    assert site.json("analyze", "merge", folder, "-o", "m.json")["events"] > 0

    output = site.folder / "PROF_1/mindstudio_profiler_output"
    output.mkdir(parents=True)
    names = ["20250101000000", "slice_0_20260101000000", "slice_1_20260101000001", "mine"]
    names.append("slice_1_20260101000001.old")
    for number, name in enumerate(names):
        rows = [
            ["Op Name", "Task Start Time(us)", "Task Duration(us)"],
            ["a", 99 * number, 2**number],
        ]
        profiles.write_table(output / f"op_summary_{name}.csv", rows)
    (rank,) = site.json("analyze", "summary", "PROF_1")["ranks"]
    assert rank["steps"][0]["computing_us"] == 2 + 4


def test_a_folder_of_odd_traces_is_read_for_what_it_is(site):
    for number in range(12):
        trace = {"traceEvents": gpu_step(1, 0, 100 + number, 50)}
        (site.folder / f"worker{number}.json").write_text(json.dumps(trace))
    site.ctl("analyze", "merge", ".", "-o", "all.json.gz", umask=0o077)
    assert (site.folder / "all.json.gz").stat().st_mode & 0o777 == 0o600
    result = site.json("analyze", "summary", ".")
    assert [rank["steps"][0]["computing_us"] for rank in result["ranks"]] == [*range(100, 112)]
    assert "ranks 0-11: the trace does not record its rank" in result["notes"][0]
    write_kineto(site.folder / "z.json", gpu_step(1, 0, 5, 5), rank=3)
    for command in ("summary", "merge"):
        assert "several captures" in site.ctl("analyze", command, ".").stdout


def test_one_collective_does_not_overrule_a_shared_clock(site):
    for rank, start in enumerate((0, 500_000)):
        write_kineto(site.folder / f"{rank}.json", gpu_step(1, start, 9, 9), rank, host_name="n")
    second = site.json("analyze", "merge", ".")["ranks"][1]
    assert (second["clock_offset_ns"], second["aligned_by"]) == (0, "same host")


def test_a_file_of_an_earlier_run_is_named(site):
    words = ["analyze", "cluster", profiles.write_cluster(site.folder, 2), "-m"]
    assert "earlier run" not in site.ctl(*words, "all").stdout
    assert "matrix.json is from an earlier run" in site.ctl(*words, "communication_time").stdout


def test_a_name_that_xml_cannot_hold_leaves_the_workbook_sound(site):
    trace = write_kineto(site.folder / "t.json", gpu_step(1, 0, 5, 5, "a::\uffff"))
    book = site.json("analyze", "compare", "-d", trace, "-bp", trace)["files"][0]
    assert sheets(site.folder / book)["OperatorCompareStatistic"][1][0] == "a::\\uffff"


def test_captures_of_different_lengths_are_compared_by_the_step(site):
    for name, count, compute in (("base.json", 1, 1990), ("new.json", 4, 990)):
        events = [e for n in range(count) for e in gpu_step(n, n * (compute + 10), compute, 0)]
        write_kineto(site.folder / name, events)
    first = site.json("analyze", "compare", "-d", "new.json", "-bp", "base.json")["headlines"][0]
    assert "takes 1.0 ms per step and the base (GPU) takes 2.0 ms, a change of -49.9%" in first
