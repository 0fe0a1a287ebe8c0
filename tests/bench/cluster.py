"""cluster on 100 ranks and on 1,000, each with a real Ascend capture's files."""

from __future__ import annotations

import os
import shutil
import statistics
from pathlib import Path
from typing import Iterator

import release
from figures import Figure, new_site, time_and_memory
from harness import BIN, SHARED

SAMPLE = SHARED / "profiles" / "ascend-text-l1-2rank"


def write_ranks(folder: Path, samples: list[Path], count: int) -> None:
    """The sample's ranks in turn, under new numbers. Their files are hard links."""
    for rank in range(count):
        copy = folder / f"node{rank // 8}_{rank}_20260101000000000_ascend_pt"
        shutil.copytree(samples[rank % len(samples)], copy, copy_function=os.link)
        (info,) = copy.glob("profiler_info*.json")
        info.rename(copy / f"profiler_info_{rank}.json")


def measure() -> Iterator[Figure]:
    if not SAMPLE.exists():
        yield Figure("`analyze cluster`", "not run: the real profiles are not beside the checkout")
        return
    released = release.optimized_npuctl()
    with new_site() as site:

        def analyze(npuctl: Path, count: int) -> tuple[float, ...]:
            command = [npuctl, "analyze", "cluster", "-d", count, "-m", "all", "-o", "out"]
            runs = [time_and_memory(command, site.folder) for _ in range(3)]
            return tuple(map(statistics.median, zip(*runs)))

        samples = sorted(shutil.copytree(SAMPLE, site.folder / "sample").glob("*_ascend_pt"))
        for count in (100, 1000):
            write_ranks(site.folder / str(count), samples, count)
        small_s, _ = analyze(BIN / "npuctl", 100)
        seconds, megabytes = analyze(BIN / "npuctl", 1000)
        old = "{:.1f} s, {:.0f} MB".format(*analyze(released, 1000)) if released else "not here"
    yield Figure(
        "`analyze cluster`, 1,000 ranks",
        f"{seconds:.1f} s, {megabytes:.0f} MB; {seconds / small_s:.1f} times as long as 100 ranks",
        f"{release.COMMIT}: {old}",
        "1 GB; at most 12 times as long",
        megabytes <= 1024 and seconds / small_s <= 12,
    )
