"""Trains on threads that come and go, and on one whose ranges outlast a capture."""

import threading
import time

import torch
from leash import iterations

import npushim

npushim.init()


def train(steps):
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    for _ in range(steps):
        model(torch.ones(4, 32)).sum().backward()
        time.sleep(0.001)


def come_and_go():
    for _ in range(10**7):
        thread = threading.Thread(target=train, args=(3,))
        thread.start()
        thread.join()


def hold_long_ranges():
    for _ in range(10**7):
        with torch.profiler.record_function("long"):
            train(40)


for target in (come_and_go, come_and_go, hold_long_ranges):
    threading.Thread(target=target, daemon=True).start()
for _ in iterations():
    pass
