"""What every benchmark returns, and the host that it runs on."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

from harness import ROOT, Site

JOBS = Path(__file__).resolve().parent / "jobs"
TEST_JOBS = ROOT / "tests" / "jobs"


class Figure(NamedTuple):
    measure: str
    result: str
    peer: str = ""
    target: str = ""
    met: bool | None = None


@contextlib.contextmanager
def new_site() -> Iterator[Any]:
    with tempfile.TemporaryDirectory(prefix="npud-bench-") as folder:
        site = Site(folder)
        try:
            yield site
        finally:
            site.close()


def npuctl_ms(site: Any, *words: object) -> float:
    """From its start to its exit. Not through site.ctl, whose time limit makes Python poll for that."""
    command = [site.bin / "npuctl", *map(str, words)]
    began = time.perf_counter()
    subprocess.run(
        command,
        cwd=site.folder,
        env=site.env,
        check=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    return (time.perf_counter() - began) * 1000


def time_and_memory(command: Sequence[object], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak of its largest process in MB. Python's own size would hide a small one."""
    words = ["/usr/bin/time", "-f", "%M", "-o", "peak", *map(str, command)]
    began = time.perf_counter()
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began, int((folder / "peak").read_text()) / 1024


def percentile(values: Sequence[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
