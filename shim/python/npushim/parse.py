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
from npushim._parser_process import DAEMON_FD, JOB_FD, Verdict, retry_hint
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
    try:
        _PARSERS[suffix](capture_dir)
        ascend_output.tighten_modes(capture_dir)
        ascend_output.check_parsed(capture_dir)
    except CaptureError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise CaptureError(describe(error)) from error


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


def _send(verdict: Verdict, capture_dir: str) -> None:
    with socket.socket(fileno=DAEMON_FD) as daemon:
        _files.send(daemon, capture_dir)
        _native.send_verdict(DAEMON_FD, **verdict._asdict())
    with contextlib.suppress(OSError):
        os.write(JOB_FD, json.dumps(verdict._asdict()).encode())


def _give_up_after(seconds: int, capture_dir: str) -> None:
    def give_up(*_: object) -> None:
        reason = f"the parser had not finished after {seconds} s"
        _send(Verdict(_native.PARTIAL, f"{reason}; {retry_hint(capture_dir)}"), capture_dir)
        os.killpg(0, signal.SIGKILL)  # The job gave it a process group of its own.

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)


def _check_room(capture_dir: str) -> None:
    free_disk, free_memory = _native.free_disk(capture_dir), _native.free_memory()
    needed = _native.tree_bytes(capture_dir) * _ROOM_FACTOR
    if needed > min(free_disk, free_memory):
        lacking = "disk" if free_disk < free_memory else "memory"
        raise CaptureError(
            f"not parsed: parsing needs about {needed >> 20} MB of {lacking}, and less than that "
            "is free"
        )


def _is_parsed(capture_dir: str) -> bool:
    """Parsing wipes earlier results, and the raw data may have been deleted since."""
    try:
        ascend_output.check_parsed(capture_dir)
    except (CaptureError, OSError, ValueError):
        return False
    return True


def _parse_for_job(capture_dir: str, plan: dict[str, Any]) -> Verdict:
    _cores.use(plan.get("cores", ()))
    _step_aside(capture_dir)
    _take_slot(plan["runtime_dir"])
    hint = retry_hint(capture_dir)
    try:
        _check_room(capture_dir)
    except CaptureError as error:
        return Verdict(_native.PARTIAL, f"{error}; {hint}")
    raw_bytes = _native.tree_bytes(capture_dir)
    _give_up_after(_TIME_LIMIT_S + _TIME_LIMIT_S_PER_GB * raw_bytes // 2**30, capture_dir)
    try:
        parse(capture_dir)
    except CaptureError as error:
        return Verdict(_native.FAILED, f"parsing failed: {error}; {hint}")
    return Verdict(plan["state"], plan["error"], _native.tree_bytes(capture_dir))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m npushim.parse", description=__doc__)
    parser.add_argument("dir", type=os.path.abspath)
    parser.add_argument(
        "--force", action="store_true", help="parse again even if valid results exist"
    )
    parser.add_argument("--for-job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.for_job is not None:
        _send(_parse_for_job(arguments.dir, arguments.for_job), arguments.dir)
        return 0
    os.umask(os.umask(0) | 0o027)
    try:
        if arguments.force or not _is_parsed(arguments.dir):
            _check_room(arguments.dir)
            parse(arguments.dir)
    except CaptureError as error:
        print(f"npushim: {error}", file=sys.stderr)
        return 1
    print(os.path.join(arguments.dir, ascend_output.RESULTS))
    return 0


if __name__ == "__main__":
    sys.exit(main())
