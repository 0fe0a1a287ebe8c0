"""Relays between a shim and its daemon, and keeps the messages that pass."""

import contextlib
import os
import socket
import stat
import struct
import threading
from typing import NamedTuple

from harness import PATIENCE_S

MAX_MESSAGE_BYTES = 64 * 1024


class Message(NamedTuple):
    sender: str  # "shim" or "daemon".
    header: bytes
    type: str
    fields: list  # Of (key, value), since a key can repeat.
    has_descriptor: bool


def _decode(sender, packet, has_descriptor):
    words, at = [], 4
    while at < len(packet):
        (size,) = struct.unpack_from("<I", packet, at)
        words.append(packet[at + 4 : at + 4 + size].decode(errors="replace"))
        at += 4 + size
    fields = list(zip(words[1::2], words[2::2]))
    return Message(sender, packet[:4], words[0], fields, has_descriptor)


def _packet_socket():
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class WireTap:
    """Makes `runtime_dir`, waits for the one shim that uses it, and joins it to the site's daemon."""

    def __init__(self, site, runtime_dir):
        self.messages = []
        runtime_dir.mkdir()
        with _packet_socket() as listener:
            listener.settimeout(PATIENCE_S)
            listener.bind(f"{runtime_dir}/jobs.sock")
            listener.listen()
            shim = listener.accept()[0]
        daemon = _packet_socket()
        daemon.connect(f"{site.runtime_dir}/jobs.sock")
        self._join(shim, daemon)

    def of_type(self, name):
        return [message for message in self.messages if message.type == name]

    def _join(self, shim, daemon):
        for way in (("shim", shim, daemon), ("daemon", daemon, shim)):
            threading.Thread(target=self._relay, args=way, daemon=True).start()

    def _relay(self, sender, source, sink):
        with contextlib.suppress(ConnectionError):
            while True:
                packet, descriptors, *_ = socket.recv_fds(source, MAX_MESSAGE_BYTES, 1)
                if not packet:
                    break
                self.messages.append(_decode(sender, packet, bool(descriptors)))
                descriptors = [self._tapped(each) for each in descriptors]
                socket.send_fds(sink, [packet], descriptors)
                for each in descriptors:
                    os.close(each)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _tapped(self, descriptor):
        """A shim hands over its files on a further socket, which is relayed too."""
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return descriptor
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        shim = socket.socket(fileno=descriptor)
        shim.setblocking(True)
        self._join(shim, ours)
        return theirs.detach()
