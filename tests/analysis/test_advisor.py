"""npuctl analyze advisor: when each check fires, and how its findings are ranked."""

import pytest

import profiles
from profiles import gpu_step, span, traffic, write_ascend, write_kineto
from reports import sheets, times


@pytest.fixture
def site(bare_site):
    return bare_site


def calls(name, count, length, category="", pid=2):
    return [span(category, name, n * (length + 2), length, pid) for n in range(count)]


def operations(*records):
    return {
        "communication": {
            "step1": {"collective": {f"op{n}@1": record for n, record in enumerate(records)}}
        }
    }


def transfer(size):
    return [
        span(
            "",
            "Memcpy",
            5,
            50,
            3,
            **{"transport type": "SDMA", "link type": "HCCS", "size(Byte)": size},
        )
    ]


def clock(*values):
    return [
        {"ph": "C", "name": "AI Core Freq", "pid": 5, "ts": n * 9 - 20, "args": {"MHz": mhz}}
        for n, mhz in enumerate(values)
    ]


LAUNCHES = [span("", "Node@launch", 20 * n, 2, 2) for n in range(10)]
WAITS = [span("", "AscendCL@aclrtSynchronizeStream", 20 * n + 3, 9, 2) for n in range(10)]
MATMUL = ("MatMul", "AI_CORE", 0, 100_000)
# The device is free while the host's events run, and some communication is exposed.
KERNELS = [("Cast", "AI_CORE", -10, 1), ("MatMul", "AI_CORE", 30_000, 400_000)]
KERNELS += [("hcom_x", "HCCL", 430_000, 10_000)]
DEFAULTS = dict.fromkeys(
    ["ASCEND_LAUNCH_BLOCKING", "PYTORCH_NPU_ALLOC_CONF", "HCCL_ALGO", "ACLNN_CACHE_LIMIT"], ""
)
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
# For each check: what makes it fire, and the nearest thing that must not.
CHECKS = {
    "free_time": (
        {"kernels": [MATMUL, ("Add", "AI_CORE", 120_000, 1)]},
        {"kernels": [MATMUL, ("Add", "AI_CORE", 105_000, 1)]},
    ),
    "ai_cpu": (
        {"kernels": [MATMUL, ("Sort", "AI_CPU", 100_000, 21)]},
        {"kernels": [MATMUL, ("Sort", "AI_CPU", 99_000, 1019)]},
    ),
    "exposed_communication": tuple(
        {"kernels": [MATMUL, ("hcom_x", "HCCL", start, 20_000)]} for start in (100_000, 95_000)
    ),
    "operator_compilation": tuple(
        {"events": calls("AscendCL@aclopCompileAndExecute", n, 5)} for n in (20, 19)
    ),
    "stream_synchronization": ({"events": LAUNCHES + WAITS[:6]}, {"events": LAUNCHES + WAITS[:5]}),
    "small_packets": (
        operations(traffic("RDMA", 0.9, 1)),
        operations(traffic("RDMA", 0.9, 1), *[traffic("RDMA", 2, 1)] * 4),
    ),
    "affinity_api": tuple(
        {"events": calls(f"Optimizer.step#{name}.step", 1, 900, "cpu_op", 1)}
        for name in ("AdamW", "NpuFusedAdamW")
    ),
    "environment": tuple(
        {"metadata": {"ENV_VARIABLES": {**DEFAULTS, "ASCEND_LAUNCH_BLOCKING": value}}}
        for value in ("1", "")
    ),
    "memory_calls": tuple(
        {"events": calls("AscendCL@aclrtFreePhysical", n, 1000)} for n in (10, 9)
    ),
    "garbage_collection": tuple(
        {"events": calls("GC", 1, length, "GC", 6)} for length in (1000, 900)
    ),
    "frequency_drop": ({"events": clock(1800, 1700)}, {"events": clock(1800, 1750)}),
    "byte_alignment": ({"events": transfer(1025)}, {"events": transfer(1024) + transfer(100)}),
    "bandwidth_contention": (
        operations(traffic("SDMA", 100, 8, start=profiles.EPOCH_US + 30_000)),
        operations(
            traffic("SDMA", 100, 8, start=1),
            traffic("SDMA", 100, 6, start=profiles.EPOCH_US + 30_000),
        ),
    ),
    "rdma_retransmission": (
        operations(traffic("RDMA", 50, 4100)),
        operations(traffic("RDMA", 50, 100, elapsed=5000)),
    ),
    "sync_batch_norm": tuple(
        {"events": calls("SyncBatchNorm", n, 5, "cpu_op", 1)} for n in (20, 19)
    ),
}


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_fires_at_its_threshold_and_not_below(site, check):
    for name, content, expected in zip("ab", CHECKS[check], ([check], [])):
        folder = write_ascend(site.folder / name, **{"kernels": KERNELS, **content})
        findings = site.json("analyze", "advisor", "all", "-d", folder, "-o", name)["findings"]
        assert [finding["check"] for finding in findings] == expected
        assert all(finding["evidence"] and finding["remedy"] for finding in findings)


@pytest.mark.parametrize("check", ["memory_calls", "garbage_collection", "small_packets"])
def test_what_the_device_does_not_wait_for_is_no_finding(site, check):
    assert findings(site, write_ascend(site.folder, kernels=[MATMUL], **CHECKS[check][0])) == []


@pytest.mark.parametrize(("idle_us", "is_blamed"), [(20_000, True), (0, False)])
def test_the_loader_is_blamed_only_while_the_device_waits(site, idle_us, is_blamed):
    kernels = [("Cast", "AI_CORE", -10, 1), ("MatMul", "AI_CORE", idle_us, 100_000)]
    folder = write_ascend(
        site.folder, kernels=kernels, events=calls(LOADER, 1, 20_000, "cpu_op", 1)
    )
    assert ("data_loader" in findings(site, folder)) == is_blamed


def kernel(kind, core="AI_VECTOR_CORE", gap=0, shape="8", **counters):
    return {"Type": kind, "Accelerator Core": core, "Input Shapes": shape, "gap": gap, **counters}


def vector_pair(gap):
    busy = {"aiv_vec_ratio": 0.9}
    return [kernel("MatMul", "AI_CORE"), kernel("Add", **busy), kernel("Mul", gap=gap, **busy)]


# For each check, the kernels of a step: with the fault, and without.
KERNEL_CHECKS = {
    "cube_efficiency": [
        lambda _, r=r: [kernel("MatMulV2", "AI_CORE", aic_mac_ratio=r)] for r in (0.4, 0.8)
    ],
    "attention_efficiency": [
        lambda _, r=r: [kernel("FlashAttentionScore", "MIX_AIC", aiv_vec_ratio=r)]
        for r in (0.4, 0.75)
    ],
    "vector_efficiency": [lambda _, r=r: [kernel("Add", aiv_mte2_ratio=r)] for r in (0.4, 0.7)],
    "block_dim": [
        lambda _, n=n: [kernel("Conv2D", "AI_CORE", **{"Block Dim": n})] for n in (21, 40)
    ],
    "dynamic_shapes": [
        lambda step, n=n: [
            kernel("Cast", "AI_CORE"),
            kernel("Conv2D", "AI_CORE", 20, str(n * step), **{"OP State": "dynamic"}),
        ]
        for n in (1, 0)
    ],
    "fusible_sequence": [lambda _, gap=gap: vector_pair(gap) for gap in (400, 200)],
}


@pytest.mark.parametrize("check", KERNEL_CHECKS)
def test_each_check_of_ascend_kernels_fires_only_with_its_fault(site, check):
    for name, kernels_of, fires in zip("ab", KERNEL_CHECKS[check], (True, False)):
        folder, rows, at = write_ascend(site.folder / name), [], profiles.EPOCH_US + 0.5
        for step in range(8):
            for each in kernels_of(step):
                at += each["gap"] + 100
                times_ = {"Step Id": step, "Start Time(us)": f"{at:.1f}", "Duration(us)": 100}
                rows.append({"Name": each["Type"], **times_, **each})
        headings = sorted({key for row in rows for key in row})
        table = [headings, *([row.get(key, "") for key in headings] for row in rows)]
        profiles.write_table(folder / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", table)
        (folder / "PROF_1/device_0").mkdir(parents=True)
        (folder / "PROF_1/device_0/info.json.0").write_text('{"DeviceInfo": [{"ai_core_num": 20}]}')
        assert (check in findings(site, folder)) == fires


def test_advice_is_ranked_by_the_time_at_stake(site):
    profiles.write_cluster(site.folder / "in", 8, slow=[2], slow_link=(4, 5))
    result = site.json("analyze", "advisor", "-d", "in")
    ranked = [(f["check"], f["ranks"], round(f["stake_us"], -4)) for f in result["findings"]]
    assert ranked == [("slow_rank", [2], 60_000), ("slow_link", [4], 30_000)]
    assert [row[1] for row in sheets(site.folder / result["files"][0])["Advice"][1:]] == [
        "A slow rank",
        "A slow link",
    ]


def test_an_engine_that_fails_with_exit_code_0_is_noticed(site):
    site.env["PATH"] = str(site.folder)
    words = ["analyze", "advisor", "all", "-d", ".", "--engine", "msprof-analyze"]
    assert "pip install" in site.ctl(*words, code=1).stderr
    (site.folder / "mstt_advisor_1.html").write_text("An earlier run's.")
    engine = site.folder / "msprof-analyze"
    engine.write_text("#!/bin/sh\necho '[ERROR] no data'\n")
    engine.chmod(0o755)
    assert (
        "wrote no report; msprof-analyze says: [ERROR] no data" in site.ctl(*words, code=1).stderr
    )
    engine.write_text('#!/bin/sh\necho page >"$6/mstt_advisor_2.html"\n')
    assert site.json(*words)["files"] == ["./mstt_advisor_2.html"]
    engine.write_text('#!/bin/sh\necho "$@" >cluster_analysis_output/cluster_analysis.db\n')
    (site.folder / "cluster_analysis_output").mkdir()
    recipe = ["analyze", "cluster", ".", "-m", "hccl_sum", "--rank-list", "0-2", *words[-2:]]
    (written,) = site.json(*recipe)["files"]
    assert (
        (site.folder / written).read_text().startswith("cluster -m hccl_sum --rank_list 0,1,2 -d")
    )


def findings(site, path):
    return [finding["check"] for finding in site.json("analyze", "advisor", "-d", path)["findings"]]


def test_host_time_before_and_after_a_steps_kernels_is_not_lost(site):
    events = [*gpu_step(0, 0, 100, 50), *gpu_step(1, 1000, 100, 50)]
    for step in (events[0], events[6]):
        step["dur"] = 1000
    (rank,) = site.json("analyze", "summary", write_kineto(site.folder / "t.json", events))["ranks"]
    assert times(rank) == [(0, 100, 50, 850), (1, 100, 50, 850)]

    step = span("cpu_op", "ProfilerStep#1", 0, 100_000)
    late = write_ascend(site.folder, kernels=[("Add", "AI_CORE", 90_000, 10_000)], events=[step])
    assert "the device waits 90.0 ms" in site.ctl("analyze", "summary", late).stdout
    assert findings(site, late) == ["free_time"]


@pytest.mark.parametrize(("call_us", "is_blamed"), [(900_000, False), (300_000, True)])
def test_a_call_that_spans_several_gaps_explains_them_all(site, call_us, is_blamed):
    kernels = [("Add", "AI_CORE", start, 10) for start in (0, 300_000, 600_000)]
    folder = write_ascend(site.folder, kernels=kernels, events=[span("cpu_op", "a::b", 0, call_us)])
    assert ("garbage_collection" in findings(site, folder)) == is_blamed
