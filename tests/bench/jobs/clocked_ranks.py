"""Usage: clocked_ranks.py DIR... Forks a PyTorch rank for each daemon's runtime folder.

The ranks keep in step by the clock, since a collective of so many would take all of the cores.
"""

from __future__ import annotations

import gc
import os
import sys
import time

import torch

import npushim

STEP_S = 0.05
MOST_STEPS = 20_000

folders = sys.argv[1:]
with torch.profiler.profile():  # Imports all that a capture needs, once.
    x = torch.ones(2)
gc.freeze()
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", WORLD_SIZE=str(len(folders)))
began = time.monotonic() + 0.1 * len(folders)  # After the last fork.
for rank, folder in enumerate(folders):
    if os.fork() == 0:
        os.environ.update(RANK=str(rank), NPUD_RUNTIME_DIR=folder)
        for step in range(MOST_STEPS):
            x.add(x)
            time.sleep(max(began + step * STEP_S - time.monotonic(), 0))
            npushim.step()
        os._exit(0)
os.wait()
