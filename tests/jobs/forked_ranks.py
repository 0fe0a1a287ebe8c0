"""Usage: forked_ranks.py COUNT. Keeps that many ranks training, and replaces those that are killed.

Forking makes a new rank in milliseconds. Each checks its losses against a run without the shim.
The handlers of SIGUSR1, SIGUSR2 and SIGTERM raise inside optimizer.step(), where the shim does its
work, and each rank checks that it gets every such exception.
"""

import os
import signal
import sys
import time

import torch._dynamo
import torch._inductor.config
from torch_job import backward, make_model

import npushim

EPOCH = 20
MOST_EPOCHS = 1_000_000

may_raise = False
raised = []


def interrupt(error):
    global may_raise
    os.write(1, f"{os.getpid()} {'raises' if may_raise else 'goes on'} at a signal\n".encode())
    if may_raise:
        may_raise = False
        raised.append(error)
        raise error


def plain_handler(*_):
    interrupt(RuntimeError("preempted"))


class CallableHandler:
    def __call__(self, *_):
        interrupt(TimeoutError("preempted"))


def new_handler_that_replaces_itself():
    def handler(number, _):
        signal.signal(number, new_handler_that_replaces_itself())
        interrupt(SystemExit("preempted"))

    return handler


def try_to_step(optimizer):
    """Returns whether nothing interrupted it."""
    global may_raise
    caught = []
    try:
        may_raise = True
        optimizer.step()
        may_raise = False
    except (RuntimeError, TimeoutError, SystemExit) as error:
        # Its frames would keep the optimizer alive, so the next one's first step would be counted
        # late, and epoch() would take that for a step to repeat.
        caught.append(error.with_traceback(None))
        torch.set_grad_enabled(True)
    assert caught == raised, f"the handler raised {raised}, and the job got {caught}"
    raised.clear()
    return not caught


def epoch(first_step, pause_s):
    """Returns the losses, as far as the first update that was interrupted."""
    model, optimizer = make_model()
    losses, is_exact = [], True
    for step in range(first_step, first_step + EPOCH):
        time.sleep(pause_s)
        losses += [backward(model, step)] * is_exact
        while not try_to_step(optimizer):
            is_exact = False
            if npushim._native.current_step() > step:
                break
    return losses


def start(rank):
    if pid := os.fork():
        os.write(1, f"rank {rank} is {pid}\n".encode())
        return pid
    os.environ["RANK"] = str(rank)
    signal.signal(signal.SIGUSR1, plain_handler)
    signal.signal(signal.SIGUSR2, CallableHandler())
    signal.signal(signal.SIGTERM, new_handler_that_replaces_itself())
    npushim.init()
    for count in range(MOST_EPOCHS):
        losses = epoch(count * EPOCH, 0.005)
        assert losses == expected[: len(losses)], "the job's results have changed"
    os._exit(0)


expected = epoch(0, 0)
ranks = {start(rank): rank for rank in range(int(sys.argv[1]))}
while True:
    pid, status = os.wait()
    assert status == signal.SIGKILL, f"a rank has ended by itself, with status {status}"
    rank = ranks.pop(pid)
    ranks[start(rank)] = rank
