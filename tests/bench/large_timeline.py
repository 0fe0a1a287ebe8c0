"""summary on a timeline of 200 MB, and on one of 2 GB."""

from __future__ import annotations

import json
import statistics
from pathlib import Path
from typing import Iterator

import release
from figures import Figure, new_site, time_and_memory
from harness import BIN
from profiles import span

KERNELS_PER_STEP = 2000


def write_timeline(path: Path, size: int) -> int:
    """Each kernel has three operators, a runtime call and a flow. Returns the count of events."""
    flow = {"cat": "ac2g", "name": "ac2g", "id": "@id", "pid": 1, "tid": 1}
    shapes = {"External id": "@id", "Input Dims": [[32, 64], [64, 8]], "Input type": ["float"] * 2}
    events = [span("cpu_op", f"aten::op{n}", "@host", 9 - n, **shapes) for n in range(3)]
    events += [span("cuda_runtime", "cudaLaunchKernel", "@host", 2, correlation="@id")]
    events += [{**flow, "ph": "s", "ts": "@host"}, {**flow, "ph": "f", "pid": 0, "ts": "@device"}]
    events += [span("kernel", "elementwise_kernel", "@device", 8, 0, correlation="@id")]
    template = ",\n".join(map(json.dumps, events)).replace("{", "{{").replace("}", "}}") + ",\n"
    for place, name in enumerate(("id", "host", "device")):
        template = template.replace(f'"@{name}"', f"{{{place}}}")
    count = 0
    with open(path, "w") as file:
        file.write('{"traceEvents": [\n')
        while file.tell() < size:
            start = 10**12 + count * 10
            step = f"ProfilerStep#{count // KERNELS_PER_STEP}"
            file.write(
                json.dumps(span("user_annotation", step, start, KERNELS_PER_STEP * 10)) + ",\n"
            )
            file.writelines(
                template.format(count + n, start + n * 10, start + n * 10 + 5)
                for n in range(KERNELS_PER_STEP)
            )
            count += KERNELS_PER_STEP
        file.write("{}]}")
    return count * len(events)


def measure() -> Iterator[Figure]:
    released = release.optimized_npuctl()
    with new_site() as site:

        def summarize(npuctl: Path) -> tuple[float, ...]:
            command = [npuctl, "analyze", "summary", "t.json"]
            runs = [time_and_memory(command, site.folder) for _ in range(3)]
            return tuple(map(statistics.median, zip(*runs)))

        write_timeline(site.folder / "t.json", 2**31 // 10)
        small_s, _ = summarize(BIN / "npuctl")
        events = write_timeline(site.folder / "t.json", 2**31)
        seconds, megabytes = summarize(BIN / "npuctl")
        old_s, old_mb = summarize(released) if released else (0, 0)
    yield Figure(
        f"`analyze summary`, 2 GB with {events / 1e6:.0f} million events",
        f"{seconds:.1f} s, {megabytes:.0f} MB; {seconds / small_s:.1f} times as long as a tenth of it",
        f"{release.COMMIT}: " + (f"{old_s:.1f} s, {old_mb:.0f} MB" if released else "not here"),
        "half of that time; 500 MB; at most 12 times as long",
        seconds <= old_s / 2 and megabytes < 500 and seconds / small_s <= 12,
    )
