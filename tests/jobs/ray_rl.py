"""Usage: ray_rl.py rl|plain. An RL loop with two trainers and two rollout workers, or two actors."""

import asyncio
import sys
import threading
import time

import ray
import torch
from leash import iterations

import npushim


@ray.remote(num_cpus=0)
class Trainer:
    def __init__(self, rank, store):
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
        self.model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def update(self, i):
        for _ in range(2):
            with torch.profiler.record_function(f"iteration-{i}"):
                self.model(torch.ones(8)).sum().backward()
            self.optimizer.step()


@ray.remote(num_cpus=0)
class BackgroundTrainer:
    def __init__(self):
        threading.Thread(target=self.train, daemon=True).start()

    def train(self):
        for _ in range(5):
            time.sleep(0.05)
            npushim.step()


def generate(i):
    with torch.profiler.record_function(f"iteration-{i}"):
        return torch.ones(8, 8).softmax(0).sum().item()


@ray.remote(num_cpus=0)
class Rollout:
    def generate(self, i):
        return generate(i)


@ray.remote(num_cpus=0)
class AsyncRollout:
    async def generate(self, i):
        await asyncio.sleep(0)
        return generate(i)


ray.init("127.0.0.1:6379", runtime_env={"working_dir": sys.argv[2]} if sys.argv[2:] else None)
is_rl = sys.argv[1] == "rl"
trainers = [Trainer.remote(rank, "tcp://127.0.0.1:29611") for rank in range(2 * is_rl)]
rollouts = [Rollout.remote(), *([AsyncRollout.remote()] if is_rl else [])]
background = None if is_rl else BackgroundTrainer.remote()
ray.get([actor.__ray_ready__.remote() for actor in trainers + rollouts])
for i in iterations():
    ray.get([actor.generate.remote(i) for actor in rollouts])
    ray.get([actor.update.remote(i) for actor in trainers])
    npushim.step()
