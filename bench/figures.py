"""What every benchmark returns, and the host that it runs on."""

from __future__ import annotations

import contextlib
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from harness import ROOT, Site

JOBS = Path(__file__).resolve().parent / "jobs"
TEST_JOBS = {"PYTHONPATH": str(ROOT / "tests" / "jobs")}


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


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def percentile(values: Sequence[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
