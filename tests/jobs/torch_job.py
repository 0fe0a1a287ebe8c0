"""What the tests' PyTorch jobs share. It knows nothing of npushim."""

import os
import sys

import torch
from leash import iterations, may_run

__all__ = ["backward", "iterations", "make_model", "mark", "may_run", "os", "sys", "torch"]


def make_model(device="cpu"):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    model.to(device)
    if "WORLD_SIZE" in os.environ:
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    return model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5)


def mark(label):
    return torch.profiler.record_function(f"iteration-{label}")


def backward(model, label):
    with mark(label):
        model.zero_grad()
        loss = model(torch.randn(4, 8, device=next(model.parameters()).device)).square().mean()
        loss.backward()
    return loss.item()
