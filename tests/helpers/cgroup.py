"""A real control group that limits memory, below the one that the tests run in."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from harness import eventually

_VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control")
_VERSION_2 = ("memory.max", "memory.current", "memory.events")


class MemoryGroup:
    def __init__(self, folder, files):
        self._folder = folder
        self._limit, self._usage, self._events = (folder / name for name in files)
        # Runs a command inside the group.
        self.wrapper = ["sh", "-c", f'echo $$ >{folder}/cgroup.procs && exec "$@"', "sh"]

    def set_limit(self, size):
        self._limit.write_text(str(size))

    def usage(self):
        """Without the page cache, which gives way."""
        sizes = dict(map(str.split, (self._folder / "memory.stat").read_text().splitlines()))
        return (
            int(self._usage.read_text()) - int(sizes["active_file"]) - int(sizes["inactive_file"])
        )

    def leave_free(self, size):
        self.set_limit(self.usage() + size)

    def oom_kills(self):
        return int(re.search(r"^oom_kill (\d+)", self._events.read_text(), re.MULTILINE)[1])

    def is_empty(self):
        """Kills what is left in it, all of which was started through `wrapper`."""
        pids = (self._folder / "cgroup.procs").read_text().split()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), 9)
        return not pids


def _make(name):
    membership = Path("/proc/self/cgroup").read_text()
    if own := re.search(r":memory:/(.*)", membership):
        group = Path("/sys/fs/cgroup/memory", own[1], name), _VERSION_1
    else:
        group = Path("/sys/fs/cgroup", re.search(r"0::/(.*)", membership)[1], name), _VERSION_2
    group[0].mkdir()
    return group


@contextlib.contextmanager
def memory_group(limit):
    try:
        folder, files = _make(f"npud-test-{os.urandom(4).hex()}")
    except OSError as error:
        pytest.skip(f"needs the right to make a control group: {error}")
    group = MemoryGroup(folder, files)
    try:
        if not (folder / files[0]).exists():
            pytest.skip("needs a control group that passes its memory controller on")
        group.set_limit(limit)
        yield group
    finally:
        eventually(group.is_empty, "the end of the group's processes")
        folder.rmdir()
