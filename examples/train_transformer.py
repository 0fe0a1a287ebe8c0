"""Trains a small transformer on random tokens. It knows nothing of npud.

Run it with python, or with torchrun for several ranks.
"""

from __future__ import annotations

import argparse
import os
import time

import torch

VOCABULARY = 256
WIDTH = 64


def report_progress() -> None:
    time.sleep(0.2)  # As for a server that answers slowly.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--slow-rank", help="this rank sleeps for 0.2 s in each step")
    parser.add_argument("--slow-after", metavar="FILE", help="but only once this file exists")
    arguments = parser.parse_args()

    layer = torch.nn.TransformerEncoderLayer(WIDTH, nhead=4, dim_feedforward=256, batch_first=True)
    model = torch.nn.Sequential(
        torch.nn.Embedding(VOCABULARY, WIDTH),
        torch.nn.TransformerEncoder(layer, num_layers=2),
        torch.nn.Linear(WIDTH, VOCABULARY),
    )
    distributed = "WORLD_SIZE" in os.environ
    if distributed:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    for step in range(arguments.steps):
        is_due = arguments.slow_after is None or os.path.exists(arguments.slow_after)
        if os.environ.get("RANK", "0") == arguments.slow_rank and is_due:
            report_progress()
        tokens = torch.randint(VOCABULARY, (16, 64))
        loss = torch.nn.functional.cross_entropy(model(tokens).transpose(1, 2), tokens.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    if distributed:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
