"""What the installed shim adds to Python's start, and to `import torch`.

Each is timed where it is spent, inside a new process: whole runs differ by more than these take.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import sysconfig
from typing import Any, Iterator

from figures import Figure, new_site

RUNS = 15
READ_PTH = """
import site, sys, time
sys.path.append(sys.argv[1])
began = time.perf_counter()
site.addpackage(sys.argv[1], "npushim.pth", set())
print(time.perf_counter() - began)
"""
# The finder is asked about every module on the way, and then the shim starts.
IMPORT_TORCH = """
import os, sys, time
before = len(sys.modules)
import torch
asked = len(sys.modules) - before
os.environ["NPUD_ENABLE"] = "1"
began = time.perf_counter()
import _npushim_boot
for _ in range(asked):
    _npushim_boot._FINDER.find_spec("other", None)
_npushim_boot.boot()
print(time.perf_counter() - began)
assert sys.modules["npushim._runtime"].shim.connection.is_open
"""


def median_ms(site: Any, *words: str) -> float:
    runs = [subprocess.check_output([sys.executable, *words], env=site.env) for _ in range(RUNS)]
    return statistics.median(map(float, runs)) * 1000


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.start_daemon()
        off_ms = median_ms(site, "-S", "-c", READ_PTH, sysconfig.get_path("platlib"))
        on_ms = median_ms(site, "-c", IMPORT_TORCH)
        site.daemon.kill()
        site.start_daemon("--enable-jobs")
        host_ms = median_ms(site, "-S", "-c", READ_PTH, sysconfig.get_path("platlib"))
    yield Figure(
        "Added to Python's start-up under `npud --enable-jobs`",
        f"{host_ms:.2f} ms",
        "",
        "0.2 ms",
        host_ms <= 0.2,
    )
    yield Figure(
        "Added to Python's start-up, switch off; to `import torch`, switch on",
        f"{off_ms:.2f} ms; {on_ms:.1f} ms",
        "",
        "0.2 ms; 10 ms",
        off_ms <= 0.2 and on_ms <= 10,
    )
