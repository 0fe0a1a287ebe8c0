"""Starts the ranks of one run, follows their steps, and ends them."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import time
from pathlib import Path

from faults import pidfd
from faults.case import Case
from faults.testbed import Testbed

PATIENCE_S = 60


class Ranks:
    def __init__(self, case: Case, folder: Path) -> None:
        self.pids: list[int] = []
        # For each rank: when its loop began, and when each step ended. By time.monotonic().
        self.times: list[list[float]] = [[] for _ in range(case.world_size)]
        self._case = case
        self._began = time.monotonic()
        self._folder = folder
        self._pidfds: list[int] = []
        # A pipe, because writes to a file would look like a use of storage.
        os.mkfifo(folder / "progress")
        self._progress = os.open(folder / "progress", os.O_RDWR | os.O_NONBLOCK)
        # Keeps other runs off the port. Rank 0 can still listen on it.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))

    def start(self, testbed: Testbed, network: str | None) -> None:
        """`network` is the path of a network namespace for all ranks."""
        size = self._case.world_size
        for rank in range(size):
            env = {
                "RANK": str(rank),
                "LOCAL_RANK": str(rank % (size // 2)),
                "WORLD_SIZE": str(size),
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(self._port.getsockname()[1]),
                "GLOO_SOCKET_IFNAME": "lo",
                # Part of the job's key, which so stays unique when a port is used again.
                "TORCHELASTIC_RUN_ID": self._folder.name,
                "NPUD_RUNTIME_DIR": str(testbed.hosts[rank * 2 // size].runtime_dir),
            }
            request = {"case": self._case.to_json(), "folder": str(self._folder)}
            self.pids.append(testbed.fork_rank({**request, "env": env, "network": network}))
            self._pidfds.append(pidfd.open_process(self.pids[-1]))

    def await_steps(self, rank: int, count: int) -> float:
        """Returns when that rank had finished `count` steps."""
        deadline = time.monotonic() + PATIENCE_S
        while len(self.times[rank]) <= count:
            has_ended = self.ended()
            self._read(0.1)
            if len(self.times[rank]) <= count and (has_ended or time.monotonic() > deadline):
                raise RuntimeError(f"rank {rank} did not reach step {count}: {self.last_words()}")
        return self.times[rank][count]

    def follow_until(self, moment: float) -> None:
        while (left_s := moment - time.monotonic()) > 0:
            time.sleep(min(left_s, 0.5))
            self._read(0)

    def ended(self) -> list[int]:
        pidfds = self._pidfds[: len(self.pids)]
        return [pidfds.index(each) for each in select.select(pidfds, [], [], 0)[0]]

    def run_queue_share(self) -> float | None:
        """The part of its life that the least disturbed rank has waited for a core."""
        waits = []
        for pid in self.pids:
            with contextlib.suppress(OSError):
                waits.append(int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9)
        return min(waits) / (time.monotonic() - self._began) if waits else None

    def last_words(self) -> str:
        logs = sorted(self._folder.glob("rank*.log"))
        lines = {log.stem: log.read_text(errors="replace").strip().splitlines() for log in logs}
        return "; ".join(f"{name}: {text[-1][:200]}" for name, text in lines.items() if text)

    def signal(self, rank: int, number: int) -> None:
        pidfd.send_signal(self._pidfds[rank], number)

    def close(self) -> None:
        self._read(0)
        for handle in self._pidfds:
            with contextlib.suppress(ProcessLookupError):
                pidfd.send_signal(handle, signal.SIGKILL)
        for handle in self._pidfds:
            select.select([handle], [], [], PATIENCE_S)
            os.close(handle)
        os.close(self._progress)
        self._port.close()

    def _read(self, timeout_s: float) -> None:
        if not select.select([self._progress], [], [], timeout_s)[0]:
            return
        # Each line is one write, and this empties the pipe, so no line is split.
        for line in os.read(self._progress, 1 << 20).decode().splitlines():
            subject, value = line.split()
            if subject == "child":
                self._pidfds.append(pidfd.open_process(int(value)))
            else:
                self.times[int(subject)].append(float(value))
