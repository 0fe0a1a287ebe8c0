"""The job's side of harness.Job: a loop that runs only as far as the test says."""

import json
import os
import select
import socket
import sys

MOST_ITERATIONS = 5_000_000

_socket = None
_limit = 0
_reply_owed = False


def _reply(value):
    _socket.sendall(json.dumps(value).encode() + b"\n")


def _read_order():
    line = b""
    while not line.endswith(b"\n"):
        byte = _socket.recv(1)
        if not byte:
            os._exit(1)  # The test is over.
        line += byte
    return json.loads(line)


def may_run(i):
    """Blocks until iteration `i` is allowed. False means that the loop should end."""
    global _socket, _limit, _reply_owed
    if _socket is None:
        _socket = socket.socket(socket.AF_UNIX)
        _socket.connect(os.environ["LEASH"])
        _reply(os.getpid())
    while i >= _limit or (_limit == MOST_ITERATIONS and select.select([_socket], [], [], 0)[0]):
        if _reply_owed:
            _reply(i)
        order, *arguments = _read_order()
        _reply_owed = order in ("until", "more")
        if order == "quit":
            return False
        if order == "eval":
            _reply(eval(arguments[0], vars(sys.modules["__main__"])))
        elif order == "free":
            _limit = MOST_ITERATIONS
        else:
            _limit = arguments[0] + (i if order == "more" else 0)
    return True


def iterations():
    for i in range(MOST_ITERATIONS):
        if not may_run(i):
            return
        yield i
