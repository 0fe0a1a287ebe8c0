"""Usage: swarm.py COUNT. Forks that many PyTorch processes, which step on each SIGUSR1."""

import gc
import os
import signal
import sys

# Before PyTorch starts any thread, which would take the signal and end this process.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

import torch  # noqa: E402

import npushim  # noqa: E402

MOST_STEPS = 1000

count = int(sys.argv[1])
with torch.profiler.profile():  # Imports all that a capture needs, once.
    x = torch.ones(2)
gc.freeze()
for rank in range(count):
    if os.fork() == 0:
        os.environ["RANK"] = str(rank)
        for _ in range(MOST_STEPS):
            x.add(x)
            npushim.step()
            signal.sigwait([signal.SIGUSR1])
        os._exit(0)
print("forked", flush=True)
for _ in range(count):
    print("a process ended:", os.wait(), flush=True)
