"""Which physical NPU a process means by a device index. It asks nothing of CANN."""

from __future__ import annotations

import contextlib
import functools
import os
import re


def device_key(index: int) -> str:
    """Equal for all processes of a host that share an NPU, in whichever containers they are."""
    visible = re.findall(r"\d+", os.environ.get("ASCEND_RT_VISIBLE_DEVICES", ""))
    logical = int(visible[index]) if index < len(visible) else index
    physical = _physical_ids()
    return f"npu{physical[logical] if logical < len(physical) else logical}"


@functools.lru_cache(maxsize=None)
def _physical_ids() -> list[int]:
    """A container numbers the devices that it may use from 0. Their minor numbers are the host's."""
    found = []
    with contextlib.suppress(OSError), os.scandir("/dev") as entries:
        for entry in entries:
            if re.fullmatch(r"davinci\d+", entry.name) and os.access(entry.path, os.R_OK):
                found.append(os.minor(entry.stat().st_rdev))
    return sorted(found)
