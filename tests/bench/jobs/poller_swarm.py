"""Usage: poller_swarm.py COUNT SPREAD_S. Forks pollers, and prints how long each reply took, in ms.

Each polls every 2 s, at a moment of its own within SPREAD_S. A reply's time is the kernel's stamp,
because with so many processes, waking up to read it takes longer than the daemon did.
"""

import os
import random
import socket
import struct
import sys
import time

from dyno_wire import Poller

PERIOD_S = 2
POLLS = 5
SO_TIMESTAMPNS = 35


def poll_from(start: float) -> None:
    poller = Poller()
    poller.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    poller.socket.settimeout(None)
    times = []
    for turn in range(POLLS):
        time.sleep(max(0, start + turn * PERIOD_S - time.time()))
        asked = time.time()
        poller.ask()
        seconds, nanoseconds = struct.unpack("qq", poller.socket.recvmsg(4096, 64)[1][0][2])
        times.append((seconds + nanoseconds / 1e9 - asked) * 1000)
    time.sleep(PERIOD_S)
    os.write(1, (" ".join(map(str, times)) + "\n").encode())
    os._exit(0)


count, spread_s = int(sys.argv[1]), float(sys.argv[2])
first = time.time() + 5
for moment in [first + random.uniform(0, spread_s) for _ in range(count)]:
    if os.fork() == 0:
        poll_from(moment)
for _ in range(count):
    os.wait()
