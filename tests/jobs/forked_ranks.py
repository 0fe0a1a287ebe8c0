"""Usage: forked_ranks.py COUNT. Keeps that many ranks training, and replaces those that are killed.

Forking makes a new rank in milliseconds. Each checks its losses against a run without the shim.
"""

import os
import signal
import sys
import time

import torch._dynamo
import torch._inductor.config  # noqa: F401
from torch_job import backward, make_model

import npushim

EPOCH = 20
MOST_EPOCHS = 1_000_000


def epoch(first_step, pause_s):
    model, optimizer = make_model()
    losses = []
    for step in range(first_step, first_step + EPOCH):
        time.sleep(pause_s)
        losses.append(backward(model, step))
        optimizer.step()
    return losses


def start(rank):
    if pid := os.fork():
        os.write(1, f"rank {rank} is {pid}\n".encode())
        return pid
    os.environ["RANK"] = str(rank)
    npushim.init()
    for count in range(MOST_EPOCHS):
        assert epoch(count * EPOCH, 0.005) == expected, "the job's results have changed"
    os._exit(0)


expected = epoch(0, 0)
ranks = {start(rank): rank for rank in range(int(sys.argv[1]))}
while True:
    pid, status = os.wait()
    assert status == signal.SIGKILL, f"a rank has ended by itself, with status {status}"
    rank = ranks.pop(pid)
    ranks[start(rank)] = rank
