"""The shim's side of its socket, for standing in for more processes than a machine can run."""

import ctypes
import fcntl
import os
import resource
import socket
import struct

# Not every build of Python has these.
MFD_ALLOW_SEALING, F_ADD_SEALS, SEAL_SIZE = 2, 1033, 6

resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)


def encode(*words):
    return b"NP\1\0" + b"".join(struct.pack("<I", len(str(w))) + str(w).encode() for w in words)


def decode(packet):
    words, at = [], 4
    while at < len(packet):
        (size,) = struct.unpack_from("<I", packet, at)
        words.append(packet[at + 4 : at + 4 + size].decode())
        at += 4 + size
    return dict(zip(["type", *words[1::2]], words[::2]))


def connect(runtime_dir, rank):
    page = ctypes.CDLL(None).memfd_create(b"page", MFD_ALLOW_SEALING)
    os.ftruncate(page, 4096)
    fcntl.fcntl(page, F_ADD_SEALS, SEAL_SIZE)
    shim = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    shim.connect(f"{runtime_dir}/jobs.sock")
    hello = encode("hello", "instance", rank, "rank", rank, "target", 1, "scheduler_job", 1)
    socket.send_fds(shim, [hello], [page])
    os.close(page)
    shim.recv(1000)
    return shim
