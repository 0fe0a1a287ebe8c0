"""What the recorder costs a job and how right its samples are, beside py-spy on the same job."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Iterator

from figures import JOBS, Figure, new_site
from packages import folder_with

SECONDS = 60
PHASES = ("train", "count", "collect")


def recorder_seconds(pid: int) -> float:
    for task in Path(f"/proc/{pid}/task").iterdir():
        if (task / "comm").read_text() == "npushim-record\n":
            return int((task / "schedstat").read_text().split()[0]) / 1e9
    raise RuntimeError("the job has no recorder")


def worst_error(folded: str, true_seconds: dict[str, float]) -> float:
    """Of the phases' shares, in percentage points."""
    seen = dict.fromkeys(PHASES, 0)
    for line in folded.splitlines():
        if match := re.search(rf";({'|'.join(PHASES)}) \(.* (\d+)$", line):
            seen[match[1]] += int(match[2])
    return 100 * max(
        abs(seen[name] / sum(seen.values()) - true_seconds[name] / sum(true_seconds.values()))
        for name in PHASES
    )


def resident_mb(site: Any, record: str) -> float:
    """With the rings full: of a job without PyTorch, whose own memory is steady."""
    source = """
        functions = [eval("lambda: time.sleep(0.0002)", {"time": time}) for _ in range(4000)]
        npushim.init()
        if os.environ["RECORD"] == "1":
            _recorder._find_layout()
            _native.start_recorder(False)
        for i in iterations():
            for function in functions[i % 40 :: 40]:
                function.__code__ = function.__code__.replace(co_name=f"f{i}", co_firstlineno=i + 1)
                function()
            npushim.step()
    """
    prelude = "import os, time, npushim\nfrom npushim import _native, _recorder\nfrom leash import iterations"
    job = site.start_job(
        source, prelude=prelude, listed=0, env={"NPUD_RECORD": "0", "RECORD": record}
    )
    job.run(1500)
    status = Path(f"/proc/{job.pid}/status").read_text()
    job.finish()
    own, shared = (
        int(re.findall(rf"{name}:\s*(\d+)", status)[0]) / 1024 for name in ("RssAnon", "RssShmem")
    )
    # The shared part counts at its full size, which a run of days reaches.
    return own + (3 if shared > 0.1 else 0)


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.start_daemon()
        job = site.launch([sys.executable, JOBS / "known_shares.py"])
        job.run(100)
        job.evaluate("seconds.clear()")
        job.run_freely()
        used, began = recorder_seconds(job.pid), time.monotonic()
        words = [
            "record",
            "--nonblocking",
            "--idle",
            "-f",
            "raw",
            "-o",
            "spied",
            "-d",
            str(SECONDS),
        ]
        spy = subprocess.Popen(
            [folder_with("py-spy") + "/bin/py-spy", *words, "-p", str(job.pid)],
            cwd=site.folder,
            stdout=subprocess.DEVNULL,
        )
        (profile,) = site.json("stacks", "--duration", SECONDS)["profiles"]
        elapsed = time.monotonic() - began
        share = 100 * (recorder_seconds(job.pid) - used) / elapsed
        usage = os.wait4(spy.pid, 0)[2]
        true_seconds = job.evaluate("seconds")
        site.ctl("why", "--save", "saved")
        per_step = (site.folder / "saved").stat().st_size / job.run(0)
        job.finish()
        spied = (site.folder / "spied").read_text()
        memory = resident_mb(site, "1") - resident_mb(site, "0")
    stacks = profile["stacks"]
    ours = "\n".join(
        f"{';'.join(each['frames'][::-1])} {each['seconds'] * 1e6:.0f}" for each in stacks
    )
    yield Figure(
        "The recorder's share of one core",
        f"{share:.2f}%, at {sum(each['samples'] for each in stacks) / SECONDS:.0f} samples a second",
        f"py-spy: {100 * (usage.ru_utime + usage.ru_stime) / SECONDS:.2f}%, at 100",
        "0.2%",
        share <= 0.2,
    )
    yield Figure(
        "Largest error in a phase's share of the time",
        f"{worst_error(ours, true_seconds):.1f} points",
        f"py-spy: {worst_error(spied, true_seconds):.1f}",
    )
    yield Figure(
        "The recorder's memory, with its tables full", f"{memory:.1f} MB", "", "8 MB", memory <= 8
    )
    yield Figure(
        "Sent for each rank and step", f"{per_step:.0f} bytes", "", "1 KB", per_step <= 1024
    )
