"""Who was waited for and why, on real gloo jobs and on profiles whose answers are known."""

import pytest

import profiles
from profiles import gpu_step, span, write_ascend, write_kineto


@pytest.mark.full
def test_a_wait_inside_an_operator_is_communication_and_the_slow_function_is_named(site):
    source = """
        import time, npushim
        from torch.distributed import _functional_collectives as functional
        torch.distributed.init_process_group("gloo")
        def tokenize():
            time.sleep(0.3 if os.environ["RANK"] == "1" else 0.02)
        for i in iterations():
            tokenize()
            functional.all_reduce(torch.ones(4), "sum", torch.distributed.group.WORLD).add(1)
            npushim.step()
    """
    job = site.start_job(source, ranks=2)
    job.run(1)
    job.run_freely()
    result = site.ctl("nputrace", "--iterations", 3, "--with-stack", "--summary", "--id", "tp")
    verdict = result.stdout.splitlines()[-1]
    assert verdict.startswith("Rank 1 is slow") and verdict.endswith("): tokenize."), result.stdout
    findings = site.json("analyze", "advisor", "-d", "tp")["findings"]
    assert {(each["check"], *each["ranks"]) for each in findings} == {
        ("slow_rank", 1),
        ("python_code", 1),
    }


def test_a_heavy_stage_is_named_and_is_no_all_clear(bare_site):
    folder = profiles.write_pipeline(bare_site.folder / "in")
    result = bare_site.json("analyze", "cluster", folder)
    assert [(f["cause"], f["ranks"]) for f in result["findings"]] == [("pipeline_stage", [2, 3])]
    assert "No rank is slow" not in str(result["headlines"])
    advice = bare_site.json("analyze", "advisor", "-d", folder)["findings"]
    assert ("stage_imbalance", 15_000) in [(each["check"], each["stake_us"]) for each in advice]


def write_ranks(folder, host_span_of, collective="ncclDevKernel_AllReduce"):
    """Four ranks with eight steps of 100 ms. A rank's host span delays its device by its length."""
    for rank in range(4):
        events = []
        for step in range(8):
            start, (category, name, us) = 1000 + 100_000 * step, host_span_of(rank, step)
            events += [
                span("user_annotation", f"ProfilerStep#{step}", start, 100_000),
                span(category, name, start, us),
                span("kernel", "gemm", start + us, 50_000, 0, 7),
                span("kernel", collective, start + us + 50_000, 50_000 - us, 0, 7),
            ]
        write_kineto(folder / f"{rank}.json", events, rank)


def test_collections_on_changing_ranks_are_named(bare_site):
    write_ranks(bare_site.folder, lambda rank, step: ("gc", "GC", 40_000 * (rank == step % 4)))
    result = bare_site.json("analyze", "cluster", ".")
    assert [(s["step"], s["rank"], s["lost_us"]) for s in result["slow_steps"]] == [
        (step, step % 4, 40_000) for step in range(8)
    ]
    assert [(f["cause"], f["ranks"]) for f in result["findings"]] == [("garbage_collection", [])]
    assert "No rank is slow" not in str(result["headlines"])


def test_a_slow_majority_is_no_all_clear(bare_site):
    write_ranks(bare_site.folder, lambda rank, _: ("cpu_op", "a::b", 30_000 * (rank != 1)))
    (headline,) = bare_site.json("analyze", "cluster", ".")["headlines"]
    assert headline.startswith("Most ranks are slower than rank 1 by up to 30.0 ms per step (30%).")
    advice = bare_site.json("analyze", "advisor", "-d", ".")["findings"]
    assert ("slow_majority", [0, 2, 3]) in [(each["check"], each["ranks"]) for each in advice]


def write_late_ends(folder, delay_of):
    """Four ranks, whose eight steps end with `delay_of(rank, step)` us after their collective."""
    events, starts = [[] for _ in range(4)], [1000] * 4
    for step in range(8):
        end = max(starts) + 60_000
        for rank, start in enumerate(starts):
            starts[rank] = end + delay_of(rank, step)
            events[rank] += [
                span("user_annotation", f"ProfilerStep#{step}", start, starts[rank] - start),
                span("kernel", "gemm", start, 50_000, 0, 7),
                span(
                    "kernel", "ncclDevKernel_AllReduce", start + 50_000, end - start - 50_000, 0, 7
                ),
            ]
    for rank in range(4):
        write_kineto(folder / f"{rank}.json", events[rank], rank)


@pytest.mark.parametrize(
    "late", [{3: 0}, {2: 1, 3: 1}, {0: 2, 3: 2, 6: 2}, {step: step % 4 for step in range(7)}]
)
def test_a_delay_after_the_last_collective_counts_in_its_own_step(bare_site, late):
    write_late_ends(bare_site.folder, lambda rank, step: 200_000 * (late.get(step) == rank))
    result = bare_site.json("analyze", "cluster", ".")
    assert [(s["step"], s["rank"], s["lost_us"]) for s in result["slow_steps"]] == [
        (step, rank, 200_000) for step, rank in late.items()
    ]
    assert len(result["findings"]) == 1 and "No rank is slow" not in str(result["headlines"])


@pytest.mark.parametrize(("late_step", "found"), [(0, []), (2, [(3, 1, 200_000)])])
def test_on_an_npu_a_delay_between_steps_is_found_but_a_late_capture_is_not(
    bare_site, late_step, found
):
    for rank in range(4):
        waits = [10_000 + 200_000 * (step == late_step and rank != 1) for step in range(4)]
        write_ascend(bare_site.folder, rank, steps=[(50_000, us, 1000) for us in waits])
    slow_steps = bare_site.json("analyze", "cluster", ".")["slow_steps"]
    assert [(s["step"], s["rank"], s["lost_us"]) for s in slow_steps] == found


def test_an_all_clear_needs_all_ranks_and_the_end_of_every_delay(bare_site):
    def headlines(*words):
        return " ".join(bare_site.json("analyze", *words, "-d", ".")["headlines"])

    write_late_ends(bare_site.folder, lambda rank, step: 200_000 * ((rank, step) == (1, 7)))
    for command in ("cluster", "advisor"):
        assert "Rank 1 takes 200.0 ms longer than the other ranks in step 7" in headlines(command)
        assert "No " not in headlines(command)
    write_late_ends(bare_site.folder, lambda *_: 0)
    assert headlines("cluster") == "No rank is slow among the 4 that were compared."
    (bare_site.folder / "2.json").unlink()
    assert "may all be waiting for rank 2" in headlines("cluster")
    assert bare_site.json("analyze", "cluster", ".")["missing_ranks"] == [2]


def test_the_latest_rank_of_every_step_is_slow_though_its_peers_differ(bare_site):
    write_ranks(bare_site.folder, lambda rank, _: ("cpu_op", "a::b", 12_000 * rank))
    assert bare_site.json("analyze", "cluster", ".")["slow_ranks"] == [3]


def test_a_collection_that_the_job_calls_is_not_blamed_on_its_caller(bare_site):
    call = ("python_function", "<built-in function collect>")
    write_ranks(bare_site.folder, lambda rank, step: (*call, 40_000 * (rank == step % 4)))
    (finding,) = bare_site.json("analyze", "cluster", ".")["findings"]
    assert finding["cause"] == "garbage_collection"


def test_the_loader_is_blamed_only_on_the_rank_that_others_wait_for(bare_site):
    loader = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
    write_ranks(
        bare_site.folder, lambda rank, _: ("user_annotation", loader, 12_000 + 33_000 * (rank == 3))
    )
    findings = bare_site.json("analyze", "advisor", "-d", ".")["findings"]
    assert [each["ranks"] for each in findings if each["check"] == "data_loader"] == [[3]]


def test_an_unknown_collective_is_no_all_clear_and_a_flag_names_it(bare_site):
    write_ranks(
        bare_site.folder, lambda rank, _: ("cpu_op", "a::b", 30_000 * (rank == 2)), "my_swap"
    )
    assert "--communication-names" in bare_site.json("analyze", "cluster", ".")["headlines"][0]
    named = bare_site.json("analyze", "cluster", ".", "--communication-names", "x1, MySwap")
    assert named["slow_ranks"] == [2]


def test_the_vendors_table_does_not_hide_the_waits_in_fused_kernels(bare_site):
    for rank in range(4):
        computing = 95_000 if rank == 2 else 60_000
        kernels = [("MatMul", "AI_CORE", 0, computing)]
        kernels += [("MoeDistributeCombine", "AI_VECTOR_CORE", computing, 100_000 - computing)]
        write_ascend(bare_site.folder, rank, steps=[(100_000, 0, 0)], kernels=kernels)
    assert bare_site.json("analyze", "cluster", ".")["slow_ranks"] == [2]
    table = bare_site.folder / "cluster_analysis_output/cluster_step_trace_time.csv"
    assert "1,rank,0,100000.0,0.0," in table.read_text()


def test_the_vendors_flags_choose_ranks_and_steps(bare_site):
    site = bare_site
    cluster = ["analyze", "cluster", profiles.write_cluster(site.folder / "in", 8, slow=[2, 6])]
    result = site.json(*cluster, "--rank_list", "0,1,2", "--step_id", 3)
    assert (result["rank_count"], [(s["step"], s["rank"]) for s in result["slow_steps"]]) == (
        3,
        [(3, 2)],
    )
    assert "the traces have 1-3" in site.ctl(*cluster, "--step_id", 9, code=1).stderr
    assert "ranks 0-7" in site.ctl(*cluster, "--rank_list", "7,8", code=1).stderr
    assert "--engine" in site.ctl(*cluster, "-m", "hccl_sum", code=2).stderr

    for name, operator in (("a.json", "aten::old"), ("b.json", "aten::new")):
        events = [e for n in (1, 2) for e in gpu_step(n, 1000 * n, 100 * n, 10, operator)]
        write_kineto(site.folder / name, events)
    compare = ["analyze", "compare", "-bp", "a.json", "-d", "b.json", "--base_step", 1]
    result = site.json(
        *compare, "--comparison_step", 2, "--op_name_map", "{'aten::old': 'aten::new'}"
    )
    assert result["operators"] == [
        {"name": "aten::new", "base_us": 100, "comparison_us": 200, "diff_us": 100}
    ]
    assert "its steps are 1-2" in site.ctl(*compare, "--comparison_step", 3, code=1).stderr
    assert "--op-name-map" in site.ctl(*compare, "--op_name_map", "[1]", code=2).stderr
