"""Writes small profiles whose right answers are known."""

import csv
import gzip
import json

EPOCH_US = 1_736_408_883_000_000
GROUP = "17"
HOSTILE = ['=HYPERLINK("x")::', "<script>alert(1)</script>::", "a::\x1b[2J"]
STEP_HEADINGS = [
    "Step",
    "Computing",
    "Communication(Not Overlapped)",
    "Overlapped",
    "Communication",
    "Free",
    "Stage",
    "Bubble",
]


def span(category, name, ts, dur, pid=1, tid=1, **arguments):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": arguments,
    }


def gpu_step(step, start, compute, wait, operator="aten::mm", kernel="gemm"):
    """The device is idle for 10 us, computes, and then communicates."""
    flow = {"cat": "ac2g", "name": "ac2g", "id": step}
    return [
        span("user_annotation", f"ProfilerStep#{step}", start, 10 + compute + wait),
        span("cpu_op", operator, start + 1, 5),
        {**flow, "ph": "s", "pid": 1, "tid": 1, "ts": start + 2},
        {**flow, "ph": "f", "pid": 0, "tid": 7, "ts": start + 10},
        span("kernel", kernel, start + 10, compute, 0, 7),
        span("kernel", "ncclDevKernel_AllReduce_Sum", start + 10 + compute, wait, 0, 8),
    ]


def write_kineto(path, events, rank=0, **members):
    path.parent.mkdir(exist_ok=True)
    text = json.dumps({"traceEvents": events, "distributedInfo": {"rank": rank}, **members})
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def write_table(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def traffic(transport, megabytes, ms, elapsed=None, start=EPOCH_US):
    sizes = {"Transit Size(MB)": megabytes, "Transit Time(ms)": ms, "Size Distribution": {}}
    times = {
        "Start Timestamp(us)": start,
        "Elapse Time(ms)": elapsed or ms,
        "Transit Time(ms)": ms,
        "Wait Time(ms)": 0,
    }
    return {"Communication Time Info": times, "Communication Bandwidth Info": {transport: sizes}}


def write_ascend(
    root, rank=0, host="node", steps=(), kernels=(), events=(), metadata=None, **files
):
    """`steps` has (computing, exposed, free); `kernels` (name, core, start, duration); `files` JSON."""
    folder = root / f"{host}_{1000 + rank}_20260101000000000_ascend_pt"
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    (folder / f"profiler_info_{rank}.json").write_text("{}")
    (folder / "profiler_metadata.json").write_text(json.dumps(metadata or {}))
    if steps:
        rows = [[n, c, e, 0, e, f, c + e + f, 0] for n, (c, e, f) in enumerate(steps, 1)]
        write_table(output / "step_trace_time.csv", [STEP_HEADINGS, *rows])
    if kernels:
        rows = [
            [1, name, name, core, f"{EPOCH_US + start}.125\t", length]
            for name, core, start, length in kernels
        ]
        headings = ["Step Id", "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)"]
        write_table(output / "kernel_details.csv", [headings, *rows])
    if events:
        timed = [{**event, "ts": f"{EPOCH_US + event['ts']}.125"} for event in events]
        names = [
            ("process_name", 2, 0, "CANN"),
            ("process_name", 3, 0, "HCCL"),
            ("process_name", 4, 0, "Ascend Hardware"),
        ]
        names += [("thread_name", 3, 0, "Group 0 Communication"), ("thread_name", 3, 1, "Plane 0")]
        timed += [
            {"ph": "M", "name": n, "pid": p, "tid": t, "args": {"name": text}}
            for n, p, t, text in names
        ]
        (output / "trace_view.json").write_text(json.dumps(timed))
    for name, content in files.items():
        (output / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_cluster(root, count, slow=(), slow_link=None):
    """A ring of ranks, eight on a host. The slow ones compute 20 ms longer, and the others wait."""
    for rank in range(count):
        jitter, extra = rank * 37 % 11 * 100, 20_000 * (rank in slow)
        steps = [
            (80_000 + jitter + extra, 11_000 + 20_000 * bool(slow) - jitter - extra, 9_000)
        ] * 3
        peer = (rank + 1) % count
        link = {
            "Transport Type": "RDMA",
            "Transit Size(MB)": 200,
            "Transit Time(ms)": 40 if (rank, peer) == slow_link else 10,
        }
        links = {f"{rank}-{rank}": {**link, "Transport Type": "LOCAL"}, f"{rank}-{peer}": link}
        matrix = {"step1": {"collective": {f"allreduce-total@{GROUP}": links}}}
        write_ascend(root, rank, f"node{rank // 8}", steps, communication_matrix=matrix)
    return root


def write_pipeline(root, slow=()):
    """Two stages of two ranks. The second stage computes far longer, by design."""

    def hashed(name):
        high = low = 0
        for byte in name.encode():
            high, low = (high * 29 + byte) % 2**32, (low * 131 + byte) % 2**32
        return high << 32 | low

    sizes = {
        "tensor_model_parallel_size": 1,
        "pipeline_model_parallel_size": 2,
        "data_parallel_size": 2,
    }
    sizes.update(context_parallel_size=1, expert_model_parallel_size=1, world_size=4)
    for rank in range(4):
        stage, replica = divmod(rank, 2)
        groups = {f"dp{stage}": [2 * stage, 2 * stage + 1], f"pp{replica}": [replica, replica + 2]}
        described = {
            name: {"group_name": name[:2], "global_ranks": ranks} for name, ranks in groups.items()
        }
        collective, p2p = map(hashed, groups)
        operations = {
            "collective": {f"hcom_allReduce__1_0@{collective}": traffic("RDMA", 8 + rank, 2)},
            "p2p": {f"hcom_send__2_0@{p2p}": traffic("RDMA", 4, 1)},
        }
        computing = 40_000 + 30_000 * stage + 15_000 * (rank in slow)
        metadata = {"distributed_args": {**sizes, "rank": rank}, "parallel_group_info": described}
        write_ascend(
            root,
            rank,
            steps=[(computing, 95_000 - computing, 5_000)],
            metadata=metadata,
            communication={"step1": operations},
        )
    return root
