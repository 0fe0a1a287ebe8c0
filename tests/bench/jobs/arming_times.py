"""Usage: arming_times.py SOCKET COUNT. Prints how long each StartCapture took to be answered, in ms.

It speaks HTTP/2 by itself, so that no client library's time is counted as the daemon's.
"""

from __future__ import annotations

import itertools
import socket
import struct
import sys
import time

FROM_A_FAR_STEP = b"\x1a\x08\x08\x80\x80\x80\x80\x01\x10\x02"
STATE_ARMED = b"\x10\x02\x1a"
DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4


def frame(kind: int, flags: int, stream: int, body: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(body) << 8 | kind, flags, stream) + body


def request(stream: int, method: str, message: bytes) -> bytes:
    words = [":method", "POST", ":scheme", "http", ":path", f"/npud.v1.Npud/{method}"]
    words += [":authority", "npud", "content-type", "application/grpc", "te", "trailers"]
    texts = [bytes([len(word)]) + word.encode() for word in words]
    headers = b"".join(b"\0" + name + value for name, value in zip(texts[::2], texts[1::2]))
    body = struct.pack(">BI", 0, len(message)) + message
    return frame(HEADERS, END_HEADERS, stream, headers) + frame(DATA, END_STREAM, stream, body)


def exchange(frames: bytes) -> bytes:
    connection.sendall(frames)
    reply = b""
    while True:
        size_and_kind, flags, _ = struct.unpack(">IBI", incoming.read(9))
        kind, body = size_and_kind & 255, incoming.read(size_and_kind >> 8)
        if kind == DATA:
            reply += body
        elif kind in (SETTINGS, PING) and not flags & ACK:
            connection.sendall(frame(kind, ACK, 0, body if kind == PING else b""))
        elif kind == HEADERS and flags & END_STREAM:
            return reply


connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
incoming = connection.makefile("rb")
connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0))
connection.sendall(frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30)))
streams = itertools.count(1, 2)
for _ in range(int(sys.argv[2])):
    start = request(next(streams), "StartCapture", FROM_A_FAR_STEP)
    time.sleep(0.005)
    began = time.perf_counter()
    answer = exchange(start)
    print((time.perf_counter() - began) * 1000)
    if STATE_ARMED not in answer:
        sys.exit(f"not armed: {answer!r}")
    exchange(request(next(streams), "CancelCapture", b""))
