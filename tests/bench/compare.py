"""compare beside msprof-analyze, on two pairs of large public GPU traces."""

from __future__ import annotations

import gzip
import statistics
from typing import Iterator

import release
from figures import Figure, new_site, time_and_memory
from harness import BIN, SHARED
from packages import msprof_analyze


def measure() -> Iterator[Figure]:
    if not (SHARED / "profiles").exists():
        yield Figure("`analyze compare`", "not run: the real profiles are not beside the checkout")
        return
    oracle = msprof_analyze()
    released = release.optimized_npuctl()
    for name in ("gpu-hta-diff", "gpu-kineto-resnet50"):
        with new_site() as site:
            # Both get plain files, since msprof-analyze takes no others.
            for side, packed in zip("ab", sorted((SHARED / "profiles" / name).glob("*/*.gz"))):
                (site.folder / f"{side}.json").write_bytes(gzip.decompress(packed.read_bytes()))
            words = ["compare", "-d", "b.json", "-bp", "a.json", "--output_path=out"]
            their_s, their_mb = time_and_memory([oracle, *words], site.folder)
            if not list(site.folder.glob("out/*.xlsx")):
                raise RuntimeError("msprof-analyze wrote no workbook")
            runs = [
                time_and_memory([BIN / "npuctl", "analyze", *words], site.folder) for _ in range(5)
            ]
            old = ""
            if released:
                command = [released, "analyze", *words]
                old_s = statistics.median(
                    time_and_memory(command, site.folder)[0] for _ in range(5)
                )
                old = f"; {release.COMMIT}: {old_s:.3f} s"
        seconds, megabytes = map(statistics.median, zip(*runs))
        yield Figure(
            f"`analyze compare`, {name}",
            f"{seconds:.3f} s, {megabytes:.0f} MB: {their_s / seconds:.0f} times faster",
            f"msprof-analyze: {their_s:.1f} s, {their_mb:.0f} MB{old}",
            "200 times faster, in a third of the memory",
            their_s / seconds >= 200 and megabytes <= their_mb / 3,
        )
