"""Gives the daemon read-only descriptors of a capture's files, which it may have no right to open."""

from __future__ import annotations

import contextlib
import os
import socket
from typing import Iterator

from npushim import _native

# One descriptor is under way at a time: the kernel limits how many a user has in flight, and the
# job's loaders need that room.
_ANSWER_TIMEOUT_S = 1


def hand_over(capture_id: str, path: str) -> None:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            _native.hand_over_files(capture_id, theirs.fileno())
        send(ours, path)


def send(daemon: socket.socket, path: str) -> None:
    """Gives up quietly if the daemon is absent, stopped or full: it can try the path itself."""
    daemon.settimeout(_ANSWER_TIMEOUT_S)

    def is_taken(was_sent: bool) -> bool:
        return was_sent and _native.is_taken(daemon.recv(64))

    with contextlib.suppress(OSError):
        for file in _files_at(path):
            fd = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                name = os.path.relpath(file, os.path.dirname(path))
                if not is_taken(_native.send_file(daemon.fileno(), fd, name=name)):
                    return
            finally:
                os.close(fd)
        is_taken(_native.send_end(daemon.fileno(), path=path))


def _files_at(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path):
        for name in sorted(os.listdir(path)):
            if not os.path.islink(os.path.join(path, name)):
                yield from _files_at(os.path.join(path, name))
