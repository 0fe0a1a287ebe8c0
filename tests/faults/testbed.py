"""What all runs share: two daemons under mutual TLS, and the process that forks ranks."""

from __future__ import annotations

import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Iterator

from harness import ROOT, Site
from two_hosts import start_two_hosts  # type: ignore[import-not-found]


class Testbed:
    """Several threads may use it at once."""

    __test__ = False  # For pytest, which goes by the name.

    def __init__(self, site: Any, server: subprocess.Popen[str]) -> None:
        self.site = site
        self.hosts, self._host_flags = start_two_hosts(site)
        self._server = server
        self._lock = threading.Lock()
        self._numbers = itertools.count()

    def new_site(self) -> Any:
        """For the files and helper processes of one run. Its folder's name is never used again."""
        with self._lock:
            return self.site.neighbour(f"run{next(self._numbers)}")

    def fork_rank(self, request: dict[str, Any]) -> int:
        """Returns the pid. jobs/server.py describes the request."""
        assert self._server.stdin and self._server.stdout
        with self._lock:
            print(json.dumps(request), file=self._server.stdin, flush=True)
            reply = self._server.stdout.readline()
        if not reply:
            raise RuntimeError("the fork server has ended")
        return int(reply)

    def ask(self, *words: object) -> dict[str, Any]:
        """Runs an npuctl command on both hosts."""
        result = self.site.ctl("--json", *words, *self._host_flags, code=None)
        if result.returncode != 0:
            raise RuntimeError(
                f"npuctl {words[0]} exited with {result.returncode}: {result.stderr}"
            )
        answer: dict[str, Any] = json.loads(result.stdout)
        return answer


@contextlib.contextmanager
def open_testbed() -> Iterator[Testbed]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="npud-faults-"))
        site = stack.enter_context(contextlib.closing(Site(Path(folder).resolve())))
        server = subprocess.Popen(
            [sys.executable, "-m", "faults.jobs.server"],
            cwd=folder,
            env={**site.env, "PYTHONPATH": str(ROOT / "tests"), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(server)
        stack.callback(server.kill)  # Its ranks end with it.
        yield Testbed(site, server)
