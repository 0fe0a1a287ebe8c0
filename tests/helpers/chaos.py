"""Takes captures while processes are killed, stopped and signalled, disks hang and memory is short."""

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
from cgroup import memory_group
from fuse import HangingMount
from harness import BIN, ROOT, eventually

RANKS = 2
FINAL = ("done", "partial", "failed", "refused", "cancelled")
KILLS_AND_STOPS = [(how, who) for how in ("kill", "stop") for who in ("daemon", "client", "rank")]
SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)
AMPLE_MEMORY = 8 << 30


@contextlib.contextmanager
def with_every_fault(site, seed):
    """A Chaos that also has file systems to hang, and a control group. It needs root."""
    state, output = HangingMount(site, "state"), HangingMount(site, "output")
    with state, output, memory_group(AMPLE_MEMORY) as memory:
        chaos = Chaos(site, seed, {"state": state, "output": output}, memory)
        try:
            yield chaos
        finally:
            chaos.job.kill()
            site.daemon.kill()


class Chaos:
    def __init__(self, site, seed, mounts=None, memory=None):
        self.site = site
        self.random = random.Random(seed)
        self.mounts = mounts or {}
        self.memory = memory
        self.choices = [
            *KILLS_AND_STOPS,
            ("signal", "rank"),
            *(("hang", who) for who in self.mounts),
        ]
        self.outcomes = collections.Counter()
        self.faults = collections.Counter()
        self.held = 0
        self.recent = collections.deque(maxlen=5)
        self.start_daemon()
        command = [sys.executable, ROOT / "tests" / "jobs" / "forked_ranks.py", RANKS]
        self.job = site.spawn([*(memory.wrapper if memory else ()), *command])

    def start_daemon(self):
        self.site.start_daemon("--state-dir", self.site.folder / "state")

    @property
    def exceptions(self):
        """How many the job's signal handlers have raised. It ends if it does not get one."""
        return self.job.output.count("raises at a signal")

    def ranks(self, idle=True, steps=1):
        """Waits until every rank is connected and has made that many more steps."""
        first_seen = {}

        def probe():
            assert self.job.popen.poll() is None, self.job.output
            pids = set(map(int, dict(re.findall(r"rank (\d+) is (\d+)", self.job.output)).values()))
            moving = [
                each["pid"]
                for each in self.site.json("status")["processes"]
                if (each["state"] == "idle" or not idle)
                and each["step"] >= first_seen.setdefault(each["pid"], each["step"]) + steps
            ]
            return len(moving) == RANKS and set(moving) == pids and moving

        try:
            return eventually(probe, "the ranks to step")
        except AssertionError as error:
            said = [self.site.ctl(words, code=None).stdout for words in ("status", "stacks")]
            log = self.site.daemon.output.splitlines()
            log = [line for line in log if "GetStatus" not in line][-30:]
            raise AssertionError("\n".join([str(error), *said, *log, *self.recent])) from None

    def strike(self, client, rank, choices):
        # Most of a capture's changes of state come in its first milliseconds.
        time.sleep(0.1 * self.random.random() ** 2)
        how, who = self.random.choice(choices)
        if who == "client" and client.popen.poll() is not None:
            return
        self.note(f"{how} {who}")
        target = {"daemon": self.site.daemon.pid, "client": client.pid, "rank": rank, **self.mounts}
        {"kill": self.kill, "stop": self.stop, "signal": self.signal, "hang": self.hang}[how](
            target[who]
        )

    def note(self, fault):
        self.faults[fault] += 1
        self.recent.append(fault)

    def pause(self):
        # One in twenty outlasts the time that a rank has to answer.
        time.sleep(2.5 if self.random.random() < 0.05 else self.random.uniform(0, 0.1))

    def kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        if pid == self.site.daemon.pid:
            self.site.daemon.wait()
            time.sleep(self.random.uniform(0, 0.05))
            self.start_daemon()

    def stop(self, pid):
        os.kill(pid, signal.SIGSTOP)
        self.pause()
        os.kill(pid, signal.SIGCONT)

    def signal(self, pid):
        """One at a time, since signals that are pending together count as one."""

        def handled():
            assert self.job.popen.poll() is None, self.job.output
            return self.job.output.count("at a signal")

        for _ in range(10):
            before = handled()
            os.kill(pid, self.random.choice(SIGNALS))
            eventually(lambda before=before: handled() > before, "the job's signal handler")
            time.sleep(self.random.uniform(0, 0.005))

    def hang(self, mount):
        """Training and the daemon's answers go on while it lasts."""
        mount.hang(*self.random.choice([(), (), ("write",), ("fsync", "rename")]))
        self.pause()
        self.ranks(idle=False, steps=10)
        for command in ("rules", "captures", "stacks"):
            self.site.ctl(command, code=None if command == "stacks" else 0)
        mount.resume()

    def squeeze(self):
        """Before the ranks are armed, or while they record."""
        time.sleep(self.random.uniform(0, 0.4))
        self.note("squeeze memory")
        self.memory.leave_free(self.random.randint(100, 900) << 20)

    def capture(self, name):
        ranks, iterations, choices = self.ranks(), self.random.randint(1, 4), self.choices
        flags = [
            "--id",
            name,
            "--activities",
            "CPU",
            "--log-file",
            self.site.folder / "output" / name,
        ]
        is_squeezed = self.memory and self.random.random() < 0.1
        if is_squeezed:
            iterations, flags = 200, [*flags, "--with-stack", "--record-shapes", "--profile-memory"]
            # A new rank would need memory of its own.
            choices = [choice for choice in choices if choice != ("kill", "rank")]
        flags += ["--iterations", iterations, "--wait"]
        client = self.site.spawn([BIN / "npuctl", "nputrace", "--json", *flags])
        if is_squeezed:
            self.squeeze()
        for rank in ranks[: self.random.randint(1, 2)]:
            self.strike(client, rank, choices)
        code = client.wait()
        told = []
        with contextlib.suppress(ValueError):  # It was killed before it had printed.
            text = client.output[client.output.index("{\n") :]
            told = json.JSONDecoder().raw_decode(text)[0]["ranks"]
        assert code != 0 or {rank["state"] for rank in told} == {"done"}, client.output

        self.cancel_if_held(name)
        self.ranks()
        recorded = eventually(lambda: self.record(name), f"{name} to end")["ranks"]
        done = {rank["pid"] for rank in recorded if rank["state"] == "done"}
        if "may lose this record" not in client.output:
            assert {rank["pid"] for rank in told if rank["state"] == "done"} <= done, (
                told,
                recorded,
            )
            assert recorded or not told, f"{name} is forgotten"
        for rank in (*told, *recorded):
            if rank["state"] == "done":
                first = rank["start_step"]
                traces.assert_iterations(rank["path"], range(first, first + iterations))
        self.outcomes.update([rank["state"] for rank in recorded] or ["never began"])
        assert "npushim:" not in self.job.output and "Error" not in self.job.output, self.job.output
        if is_squeezed:
            assert self.memory.oom_kills() == 0, (name, recorded)
            self.memory.set_limit(AMPLE_MEMORY)

    def cancel_if_held(self, name):
        """Ranks whose release was lost wait a minute for it. Only the first such are left to do so."""
        deadline = time.monotonic() + 2
        while any(each["state"] == "armed" for each in self.site.json("status")["processes"]):
            if time.monotonic() > deadline:
                self.held += 1
                if self.held > 1:
                    self.site.ctl("cancel", name, code=None)
                return

    def record(self, name):
        record = self.site.json("wait", name, code=None)
        assert record["ranks"] or "there is no capture" in record["error"], record
        return all(rank["state"] in FINAL for rank in record["ranks"]) and record
