"""Hidden folders in which a trace is written. They neither fill a disk nor outlast a dead job."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
import zlib
from pathlib import Path
from typing import Iterator

from npushim import _native
from npushim._task import Task

_PREFIX = ".npushim-"
_LAST_BYTES = 16 << 20
_AMPLE_BYTES = 1 << 30
_WATCH_PERIOD_S = 0.01
# Another host's lock cannot be seen, so its folder has to lie untouched for this long.
_ABANDONED_AFTER_S = 3600


@contextlib.contextmanager
def scratch_folder(parent: str) -> Iterator[tuple[str, str]]:
    """Gives its path, and a plain name for it: Kineto copies the path into the trace unescaped.

    A TemporaryDirectory would also be removed by the exit of any child that the job forks.
    """
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    own_prefix = f"{_PREFIX}{zlib.crc32(f'{boot}{os.stat(parent).st_dev}'.encode()):08x}-"
    _sweep(parent, own_prefix)
    draft = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
    fd = os.open(draft, os.O_RDONLY | os.O_DIRECTORY)
    folder = draft
    try:
        # Its name says that it is locked only once it is.
        with contextlib.suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = os.path.join(parent, own_prefix + os.urandom(4).hex())
            os.rename(draft, locked)
            folder = locked
        alias = f"/proc/self/fd/{fd}"
        yield folder, alias if os.path.isdir(alias) else folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(fd)


@contextlib.contextmanager
def kept_from_filling(folder: str, expected_bytes: int) -> Iterator[None]:
    """A profiler's write cannot be stopped. So if the disk gets full, this keeps emptying its files."""
    is_over = is_full = False

    def watch() -> None:
        nonlocal is_full
        while not is_over:
            is_full = is_full or _native.free_disk(folder) < _LAST_BYTES
            with contextlib.suppress(OSError):
                for path in filter(Path.is_file, Path(folder).rglob("*")) if is_full else ():
                    os.truncate(path, 0)
            time.sleep(_WATCH_PERIOD_S)

    if _native.free_disk(folder) < 20 * expected_bytes + _AMPLE_BYTES:
        with contextlib.suppress(RuntimeError):
            Task(watch)
    try:
        yield
    finally:
        is_over = True
    if is_full:
        raise _native.Problem(
            "the disk was about to fill up while the trace was written, so the trace was "
            "removed; free some disk space, or choose another --log-file"
        )


def _sweep(parent: str, own_prefix: str) -> None:
    for name in os.listdir(parent):
        if name.startswith(_PREFIX):
            path = os.path.join(parent, name)
            with contextlib.suppress(OSError):
                if _is_abandoned(path, is_from_here=name.startswith(own_prefix)):
                    shutil.rmtree(path)


def _is_abandoned(path: str, is_from_here: bool) -> bool:
    """Raises OSError if it is in use."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if os.fstat(fd).st_uid != os.geteuid():
            return False
        touched = max(each.lstat().st_mtime for each in (Path(path), *Path(path).iterdir()))
        return is_from_here or time.time() - touched > _ABANDONED_AFTER_S
    finally:
        os.close(fd)
