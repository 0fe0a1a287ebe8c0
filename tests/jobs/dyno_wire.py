"""dyno's frames and dynolog's datagrams, written from their description and not from npud's code."""

import json
import os
import socket
import struct
import uuid

IDLE, RUNNING, READY = 0, 1, 2


def frame(text):
    return struct.pack("i", len(text.encode())) + text.encode()


def read_frame(connection):
    with connection.makefile("rb") as stream:
        return stream.read(struct.unpack("i", stream.read(4))[0]).decode()


def call(port, request, tls=None):
    connection = socket.create_connection(("127.0.0.1", int(port)), timeout=60)
    with tls.wrap_socket(connection, server_hostname="localhost") if tls else connection as peer:
        peer.sendall(frame(request if isinstance(request, str) else json.dumps(request)))
        return json.loads(read_frame(peer))


def trace_request(envelope=(), **keys):
    config = "\n".join(f"{key}={value}" for key, value in keys.items())
    usual = {"job_id": 0, "pids": [0], "process_limit": 3}
    return {"fn": "setKinetOnDemandRequest", "config": config, **usual, **dict(envelope)}


class Poller:
    def __init__(self, daemon="\0dynolog\0", folder=None):
        self.daemon = daemon
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        name = f"dynoconfigclient{uuid.uuid4()}"
        self.socket.bind(f"{folder}/{name}" if folder else f"\0{name}\0")
        self.socket.settimeout(60)

    def send(self, kind, payload, to=None):
        header = struct.pack("Q32s", len(payload), kind.encode())
        self.socket.sendto(header + payload, to or self.daemon)

    def ask(self, pid=None, job=0, mask=3):
        self.send("req", struct.pack("iiqii", mask, 2, job, pid or os.getpid(), os.getppid()))

    def reply(self):
        data, self.source = self.socket.recvfrom(65536)
        size, kind = struct.unpack("Q32s", data[:40])
        assert (size, kind.rstrip(b"\0")) == (len(data) - 40, b"req")
        return dict(line.split("=") for line in data[40:].decode().splitlines())

    def poll(self, **options):
        self.ask(**options)
        return self.reply()

    def register(self):
        self.send("ctxt", struct.pack("iiq", 0, os.getpid(), 0))

    def report(self, kind, state, step=-1, start=-1, stop=-1):
        self.send(kind, struct.pack("iiiii4xq", state, step, start, stop, os.getpid(), 0))
