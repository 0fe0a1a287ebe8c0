"""Parses one raw Ascend capture with its framework's own parser, and checks what came out.

Usage: python -m npushim.parse DIR, where DIR ends in _ascend_pt or _ascend_ms.
"""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import glob
import json
import os
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from npushim import _cores, _files, _native
from npushim._backends import ascend_output, mindspore, torch_npu
from npushim._backends.base import CaptureError
from npushim._fields import flatten
from npushim._parser_process import DAEMON_FD, JOB_FD, retry_hint
from npushim._safety import describe

_PARSERS = {"_ascend_pt": torch_npu.parse, "_ascend_ms": mindspore.parse}
# The vendor's figure for the memory and the disk that parsing takes.
_ROOM_FACTOR = 20
_SLOT_RETRY_S = 0.2
# Any user can hold a slot, so the wait for one has an end.
_SLOT_PATIENCE_S = 3600
# The vendor's parser waits without end for files that a failed msprof never writes.
_TIME_LIMIT_S = 3600
_TIME_LIMIT_S_PER_GB = 7200


def parse(capture_dir: str) -> None:
    """Raises CaptureError unless the results are there."""
    suffix = next((suffix for suffix in _PARSERS if capture_dir.endswith(suffix)), None)
    if suffix is None or not os.path.isdir(capture_dir):
        raise CaptureError(
            f"{capture_dir} is not a folder whose name ends in {' or '.join(_PARSERS)}"
        )
    _PARSERS[suffix](capture_dir)
    ascend_output.tighten_modes(capture_dir)
    ascend_output.check_parsed(capture_dir)


def _take_slot(runtime_dir: str) -> None:
    """Waits for one of the daemon's parser slots, and holds it until this process ends."""
    slots = []
    for path in glob.glob(glob.escape(runtime_dir) + "/parser-slot-*"):
        with contextlib.suppress(OSError):
            slots.append(os.open(path, os.O_RDONLY))
    deadline = time.monotonic() + _SLOT_PATIENCE_S
    while slots and time.monotonic() < deadline:
        for slot in slots:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
        time.sleep(_SLOT_RETRY_S)


def _step_aside(capture_dir: str) -> None:
    """Lets go of what came from the job, and gives way to it for the CPU and for memory."""
    for name in os.listdir("/proc/self/fd"):
        if int(name) > JOB_FD:
            with contextlib.suppress(OSError):
                os.close(int(name))
    for fd in (DAEMON_FD, JOB_FD):
        os.set_inheritable(fd, False)
    os.chdir(capture_dir)
    os.umask(os.umask(0) | 0o027)
    os.nice(19)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _send(verdict: dict[str, str], capture_dir: str) -> None:
    with socket.socket(fileno=DAEMON_FD) as daemon:
        _files.send(daemon, capture_dir)
        _native.send(DAEMON_FD, "report", flatten(verdict), -1)
    with contextlib.suppress(OSError):
        os.write(JOB_FD, json.dumps(verdict).encode())


def _give_up_after(seconds: int, capture_dir: str) -> None:
    def give_up(*_: object) -> None:
        reason = f"the parser had not ended after {seconds} s"
        _send({"state": "partial", "error": f"{reason}; {retry_hint(capture_dir)}"}, capture_dir)
        os.killpg(0, signal.SIGKILL)  # The job gave it a process group of its own.

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)


def _lack_of_room(capture_dir: str) -> str:
    raw_bytes, free_disk, free_memory = _native.room(capture_dir)
    needed = raw_bytes * _ROOM_FACTOR
    if needed <= min(free_disk, free_memory):
        return ""
    lacking = "disk" if free_disk < free_memory else "memory"
    return f"not parsed: that needs about {needed >> 20} MB of {lacking}, which is not free"


def _try_to_parse(capture_dir: str) -> str:
    """Returns why it failed."""
    try:
        parse(capture_dir)
    except CaptureError as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return describe(error)
    return ""


def _is_parsed(capture_dir: str) -> bool:
    """Parsing wipes earlier results, and the raw data may have been deleted since."""
    try:
        ascend_output.check_parsed(capture_dir)
    except (CaptureError, OSError, ValueError):
        return False
    return True


def _parse_for_job(capture_dir: str, plan: dict[str, Any]) -> dict[str, str]:
    _cores.use(plan.get("cores", ()))
    _step_aside(capture_dir)
    _take_slot(plan["runtime_dir"])
    hint = retry_hint(capture_dir)
    if reason := _lack_of_room(capture_dir):
        return {"state": "partial", "error": f"{reason}; {hint}"}
    raw_bytes = _native.room(capture_dir)[0]
    _give_up_after(_TIME_LIMIT_S + _TIME_LIMIT_S_PER_GB * raw_bytes // 2**30, capture_dir)
    if reason := _try_to_parse(capture_dir):
        return {"state": "failed", "error": f"parsing failed: {reason}; {hint}"}
    size = str(_native.room(capture_dir)[0])
    return {"state": plan["state"], "error": plan["error"], "size_bytes": size}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m npushim.parse", description=__doc__)
    parser.add_argument("dir", type=os.path.abspath)
    parser.add_argument("--force", action="store_true", help="replace sound results")
    parser.add_argument("--for-job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.for_job is not None:
        _send(_parse_for_job(arguments.dir, arguments.for_job), arguments.dir)
        return 0
    os.umask(os.umask(0) | 0o027)
    problem = ""
    if arguments.force or not _is_parsed(arguments.dir):
        problem = _lack_of_room(arguments.dir) or _try_to_parse(arguments.dir)
    if problem:
        print(f"npushim: {problem}", file=sys.stderr)
        return 1
    print(os.path.join(arguments.dir, ascend_output.RESULTS))
    return 0


if __name__ == "__main__":
    sys.exit(main())
