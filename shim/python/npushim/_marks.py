"""What the shim notes in a trace for the analysis: as a member of a file, or a file in a folder."""

from __future__ import annotations

import contextlib
import json
import os

JUMP_KEY = "npushim_clock_jump_s"
JUMP_FILE = "npushim_clock_jump.json"
UNFINISHED_KEY = "npushim_unfinished_step"
JOB_KEY = "npushim_job"
JOB_FILE = "npushim_job.json"
ROLE_KEY = "npushim_role"
ROLE_FILE = "npushim_role.json"


def mark_folder(path: str, name: str, key: str, value: float | str) -> None:
    """For the writer's thread. A trace that is one file is marked by its profiler instead."""
    if not value or not os.path.isdir(path):
        return
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with contextlib.suppress(OSError):  # The result still has it.
        descriptor = os.open(os.path.join(path, name), flags, 0o640)
        with open(descriptor, "w", encoding="utf-8") as file:
            json.dump({key: value}, file, ensure_ascii=False)
