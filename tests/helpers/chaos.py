"""Takes captures while the daemon, the client and the ranks are killed and stopped at random."""

import collections
import contextlib
import json
import os
import random
import re
import signal
import sys
import time

import traces
from harness import BIN, ROOT, eventually

RANKS = 2
FINAL = ("done", "partial", "failed", "refused", "cancelled")
FAULTS = [(how, who) for how in ("kill", "stop") for who in ("daemon", "client", "rank")]


class Chaos:
    def __init__(self, site, seed):
        self.site = site
        self.random = random.Random(seed)
        self.outcomes = collections.Counter()
        self.faults = collections.Counter()
        self.start_daemon()
        command = [sys.executable, ROOT / "tests" / "jobs" / "forked_ranks.py", RANKS]
        self.job = site.spawn(command)

    def start_daemon(self):
        self.site.start_daemon("--state-dir", "state")

    def ranks(self):
        """Waits until every rank is connected, idle and making steps."""
        first_seen = {}

        def probe():
            assert self.job.popen.poll() is None, self.job.output
            pids = set(map(int, dict(re.findall(r"rank (\d+) is (\d+)", self.job.output)).values()))
            moving = [
                each["pid"]
                for each in self.site.json("status")["processes"]
                if each["state"] == "idle"
                and each["step"] > first_seen.setdefault(each["pid"], each["step"])
            ]
            return len(moving) == RANKS and set(moving) == pids and moving

        return eventually(probe, "the ranks to be idle and to step")

    def strike(self, client, rank):
        # Most of a capture's changes of state come in its first milliseconds.
        time.sleep(0.1 * self.random.random() ** 2)
        how, who = self.random.choice(FAULTS)
        if who == "client" and client.popen.poll() is not None:
            return
        self.faults[f"{how} {who}"] += 1
        pid = {"daemon": self.site.daemon.pid, "client": client.pid, "rank": rank}[who]
        os.kill(pid, signal.SIGKILL if how == "kill" else signal.SIGSTOP)
        if how == "stop":
            # One in twenty outlasts the time that a rank has to answer.
            time.sleep(2.5 if self.random.random() < 0.05 else self.random.uniform(0, 0.1))
            os.kill(pid, signal.SIGCONT)
        elif who == "daemon":
            self.site.daemon.wait()
            time.sleep(self.random.uniform(0, 0.05))
            self.start_daemon()

    def capture(self, name):
        ranks, iterations = self.ranks(), self.random.randint(1, 4)
        flags = ["--id", name, "--iterations", iterations, "--activities", "CPU", "--wait"]
        client = self.site.spawn([BIN / "npuctl", "nputrace", "--json", *flags])
        for rank in ranks[: self.random.randint(1, 2)]:
            self.strike(client, rank)
        code = client.wait()
        told = []
        with contextlib.suppress(ValueError):  # It was killed before it had printed.
            text = client.output[client.output.index("{\n") :]
            told = json.JSONDecoder().raw_decode(text)[0]["ranks"]
        assert code != 0 or {rank["state"] for rank in told} == {"done"}, client.output

        self.ranks()
        recorded = eventually(lambda: self.record(name), f"{name} to end")["ranks"]
        done = {rank["pid"] for rank in recorded if rank["state"] == "done"}
        assert {rank["pid"] for rank in told if rank["state"] == "done"} <= done, (told, recorded)
        assert recorded or not told, f"{name} is forgotten"
        for rank in (*told, *recorded):
            if rank["state"] == "done":
                first = rank["start_step"]
                traces.assert_iterations(rank["path"], range(first, first + iterations))
        self.outcomes.update(
            [rank["state"] if rank["state"] in FINAL else "unconfirmed" for rank in recorded]
            or ["never began"]
        )
        assert "npushim:" not in self.job.output and "Error" not in self.job.output, self.job.output

    def record(self, name):
        record = self.site.json("wait", name, code=None)
        assert record["ranks"] or "there is no capture" in record["error"], record
        return (
            all(rank["state"] in FINAL or rank["unconfirmed"] for rank in record["ranks"])
            and record
        )
