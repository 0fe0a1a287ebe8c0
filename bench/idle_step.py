"""An idle npushim.step() while connected, beside torch_npu's Python layer in its daemon mode."""

from __future__ import annotations

import os
from typing import Any, Iterator

from figures import Figure, new_site
from harness import ROOT
from packages import torch_npu_source

STAND_INS = ROOT / "tests" / "stand_ins"


def nanoseconds(job: Any, calls: int) -> float:
    """The best of nine runs, loop included."""
    runs = f"timeit.repeat('step()', globals=globals(), number={calls}, repeat=9)"
    return float(job.evaluate(f"min({runs})")) / calls * 1e9


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.start_daemon()
        ours = site.start_job("import timeit\nfrom npushim import step\nstep()\nmay_run(0)")
        ours_ns = nanoseconds(ours, 1_000_000)

        env = {
            "NPUD_ENABLE": "0",
            "MSMONITOR_USE_DAEMON": "1",
            "TORCH_NPU_SOURCE": torch_npu_source("2.14.0"),
            "PYTHONPATH": os.pathsep.join(map(str, (STAND_INS, STAND_INS / "ipc_monitor"))),
        }
        source = """
            import timeit, torch_npu
            from torch_npu.profiler.dynamic_profile import init, step
            torch.npu.mstx.range_start = torch.npu.mstx.range_end = lambda *_: 1
            make_model()[1].step()
            may_run(0)
        """
        theirs_ns = nanoseconds(site.start_job(source, listed=0, env=env), 100_000)
    yield Figure(
        "Idle `npushim.step()`",
        f"{ours_ns:.0f} ns",
        f"torch_npu: {theirs_ns:.0f} ns",
        "100 ns, and 1/20 of the peer",
        ours_ns <= min(100, theirs_ns / 20),
    )
