"""Starts real daemons, clients and jobs, and waits on what they say."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("NPUD_TEST_BIN", ROOT / "build" / "bin"))
PATIENCE_S = int(os.environ.get("NPUD_TEST_PATIENCE_S", "120"))

SHARED = ROOT.parent / "shared"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

TRAINING_LOOP = """
    model, optimizer = make_model()
    for i in iterations():
        backward(model, i)
        optimizer.step()
"""


def eventually(probe, what="the condition"):
    """Repeats `probe` until it returns something true. For states that announce nothing."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


class Child:
    """A process in a group of its own, whose output is collected as it comes."""

    def __init__(self, command, **options):
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        self.pid = self.popen.pid
        self._lines = []
        self._ended = False
        self._changed = threading.Condition()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def output(self):
        return "".join(self._lines)

    def forget_output(self):
        self._lines.clear()

    def _read(self):
        for line in self.popen.stdout:
            with self._changed:
                self._lines.append(line.decode(errors="replace"))
                self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def expect(self, pattern):
        with self._changed:
            self._changed.wait_for(
                lambda: self._ended or re.search(pattern, self.output), PATIENCE_S
            )
        match = re.search(pattern, self.output)
        assert match, f"no {pattern!r} in:\n{self.output}"
        return match

    def wait(self):
        code = self.popen.wait(PATIENCE_S)
        with self._changed:
            self._changed.wait_for(lambda: self._ended, 5)
        return code

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        # Its children may have outlived it. They then still hold its output open.
        if self.popen.poll() is None or not self._ended:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()


class Job(Child):
    """A job whose ranks run only the iterations that the test allows. See jobs/leash.py."""

    def __init__(self, command, ranks, address, **options):
        self._server = socket.socket(socket.AF_UNIX)
        options["env"]["LEASH"] = address
        self._server.bind(address)
        os.chmod(address, 0o666)
        self._server.listen()
        self._server.settimeout(0.2)
        self._rank_count = ranks
        self._ranks = []
        self.pids = []
        super().__init__(command, **options)

    def connect(self):
        def all_connected():
            assert self.popen.poll() is None, f"the job ended:\n{self.wait()} {self.output}"
            with contextlib.suppress(socket.timeout):
                connection = self._server.accept()[0]
                connection.settimeout(PATIENCE_S)
                self._ranks.append(connection.makefile("rw"))
                self.pids.append(int(self._ranks[-1].readline()))
            return len(self._ranks) == self._rank_count

        eventually(all_connected, "the job's ranks")
        return self

    def send(self, *words):
        for rank in self._ranks:
            print(json.dumps(words), file=rank, flush=True)

    def ask(self, *words):
        self.send(*words)
        replies = [rank.readline() for rank in self._ranks]
        assert all(replies), f"the job ended with {self.wait()}:\n{self.output}"
        return [json.loads(reply) for reply in replies]

    def run_until(self, count):
        """Returns once `count` iterations have finished."""
        self.ask("until", count)

    def run(self, count):
        """Returns how many have finished then."""
        return self.ask("more", count)[0]

    def run_freely(self):
        self.send("free")

    def evaluate(self, expression):
        """In the first rank's main module, between two iterations."""
        return self.ask("eval", expression)[0]

    def finish(self, code=0):
        self.send("quit")
        assert self.wait() == code, self.output
        assert "npushim:" not in self.output, self.output

    def kill(self):
        for rank in self._ranks:
            with contextlib.suppress(OSError):
                rank.close()  # torchrun's ranks have groups of their own, and leave on this.
        self._server.close()
        super().kill()


class Site:
    """One host: a runtime folder, and the processes that use it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.runtime_dir = self.folder / "run"
        inherited = ("NPUD_", "MSMONITOR_", "KINETO_", "SLURM_", "MASTER_", "RANK", "WORLD_SIZE")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(inherited)}
        self.env.update(NPUD_RUNTIME_DIR=str(self.runtime_dir), OMP_NUM_THREADS="1")
        self.prefix = []  # Runs each command, as in a namespace.
        self.bin = BIN
        self.daemon = None
        self._children = []
        self._neighbours = []

    def neighbour(self, name):
        """Another host, which is closed with this one."""
        (self.folder / name).mkdir()
        self._neighbours.append(Site(self.folder / name))
        return self._neighbours[-1]

    def ended_daemons(self):
        daemons = [site.daemon for site in (self, *self._neighbours) if site.daemon is not None]
        return [daemon for daemon in daemons if daemon.popen.poll() is not None]

    def close(self):
        for site in self._neighbours:
            site.close()
        for child in reversed(self._children):
            child.kill()
        if self.daemon is not None:
            assert not re.search("Sanitizer|runtime error:", self.daemon.output), self.daemon.output

    def spawn(self, command, env=None, **options):
        options.setdefault("cwd", self.folder)
        child = Child([*self.prefix, *command], env={**self.env, **(env or {})}, **options)
        self._children.append(child)
        return child

    def start_daemon(self, *flags, **options):
        self.daemon = self.spawn([self.bin / "npud", *flags], **options)
        self.daemon.expect("is ready")
        return self.daemon

    def start_tcp_daemon(self, certs_dir, *flags):
        """Returns the port."""
        self.start_daemon("--certs-dir", certs_dir, "--bind", "127.0.0.1", "--port", 0, *flags)
        return self.daemon.expect(r"listening on 127.0.0.1:(\d+)")[1]

    def ctl(self, *words, code=0, **options):
        result = subprocess.run(
            [*self.prefix, self.bin / "npuctl", *map(str, words)],
            env=self.env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            **options,
        )
        assert code in (None, result.returncode), (
            f"{result.returncode}\n{result.stdout}{result.stderr}"
        )
        return result

    def json(self, *words, code=0, **options):
        return json.loads(self.ctl("--json", *words, code=code, **options).stdout)

    def processes(self, count, *flags):
        def listed():
            found = self.json("status", *flags)["processes"]
            return [found] if len(found) == count else None

        return eventually(listed, f"{count} processes")[0]

    def await_rank(self, condition, capture=-1):
        """The first rank of a capture, once `condition` holds for it."""

        def probe():
            captures = self.json("captures")["captures"]
            return captures and condition(captures[capture]["ranks"][0]) and captures[capture]

        try:
            return eventually(probe, "a rank's state")["ranks"][0]
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.json('captures')}") from None

    def capture(self, job, *flags, run, code=0):
        """Arms, runs `run` more iterations, and returns the ranks' results."""
        armed = self.json("nputrace", *flags)
        # Ranks agree on a step that leaves them a margin.
        agreed = len(armed["ranks"]) > 1 and "--start-step" not in flags
        starts = [rank["start_step"] or 0 for rank in armed["ranks"]]
        job.run(run + (max(0, max(starts) - 1 - job.run(0)) if agreed else 0))
        return self.json("wait", armed["id"], code=code)["ranks"]

    def write_job(self, source, prelude="from torch_job import *"):
        path = self.folder / f"train{len(self._children)}.py"
        path.write_text(f"{prelude}\n{textwrap.dedent(source)}")
        return path

    def launch(self, command, ranks=1, env=None, **options):
        env = {**self.env, "NPUD_ENABLE": "1", **(env or {})}
        env["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(ROOT / "tests" / "jobs"), env.get("PYTHONPATH")])
        )
        env = {name: value for name, value in env.items() if value is not None}
        options.setdefault("cwd", self.folder)
        address = str(self.folder / f"leash{len(self._children)}")
        self._children.append(Job([*self.prefix, *command], ranks, address, env=env, **options))
        return self._children[-1].connect()

    def start_job(self, source=TRAINING_LOOP, ranks=1, listed=None, wrapper=(), **options):
        """Returns once its ranks wait at iteration 0, and `listed` processes are in status."""
        script = self.write_job(source, options.pop("prelude", "from torch_job import *"))
        python = options.pop("python", sys.executable)
        launcher = [python, *torchrun(ranks)[1:]] if ranks > 1 else [python]
        job = self.launch([*wrapper, *launcher, script], ranks, **options)
        if listed != 0:
            self.processes(listed or ranks)
        return job


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *address]
