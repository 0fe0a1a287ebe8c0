"""Runs npushim.parse in a fresh process, which may outlive the job."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import socket
import sys
from typing import NamedTuple

from npushim import _cores, _native
from npushim._request import Request

# In the parser: where it sends its verdict.
DAEMON_FD = 3
JOB_FD = 4

# A parser must not become a job, join the job's process group, or be profiled.
_REMOVED_VARIABLES = (
    "MSMONITOR_USE_DAEMON",
    "KINETO_USE_DAEMON",
    "PROF_CONFIG_PATH",
    "MS_PROFILER_OPTIONS",
    "PROFILING_MODE",
    "PROFILER_SAMPLECONFIG",
    "MS_ROLE",
)


class Verdict(NamedTuple):
    """It reaches the job as a JSON object."""

    state: _native.State
    error: str
    size_bytes: int | None = None


def log_path(capture_dir: str) -> str:
    return os.path.join(capture_dir, "logs", "npushim_parser.log")


def retry_hint(capture_dir: str) -> str:
    return f"the raw data is kept for 'npuctl parse' (log: {log_path(capture_dir)})"


def _open_log(path: str, flags: int) -> int:
    return os.open(path, flags, 0o640)


class ParserProcess:
    def __init__(self, request: Request, path: str, state: _native.State, error: str) -> None:
        """`state` and `error` are the capture's result if parsing succeeds."""
        if not sys.executable:
            raise OSError("the path of this Python's executable is unknown")
        self._request = request
        self._path = path
        os.makedirs(os.path.dirname(log_path(path)), 0o750, exist_ok=True)
        environment = {k: v for k, v in os.environ.items() if k not in _REMOVED_VARIABLES}
        search_path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        environment.update(NPUD_ENABLE="0", PYTHONPATH=os.pathsep.join(search_path))
        plan = json.dumps(
            {
                "state": state,
                "error": error,
                "runtime_dir": request.runtime_dir,
                "cores": _cores.allowed(),
            }
        )
        self._for_daemon, to_daemon = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._from_parser, to_job = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with to_daemon, to_job, contextlib.ExitStack() as stack:
            # Copies above the numbers that they will get, so that neither overwrites the other.
            copies = [
                fcntl.fcntl(s, fcntl.F_DUPFD_CLOEXEC, JOB_FD + 1) for s in (to_daemon, to_job)
            ]
            # Not in the child: posix_spawn would hold the GIL while that waits for the disk.
            log = stack.enter_context(open(log_path(path), "ab", opener=_open_log))
            copies.append(fcntl.fcntl(log, fcntl.F_DUPFD_CLOEXEC, JOB_FD + 1))
            for copy in copies:
                stack.callback(os.close, copy)
            # posix_spawn does not copy the job's memory or run its fork handlers.
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-m", "npushim.parse", "--for-job", plan, path],
                environment,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, copies[0], DAEMON_FD),
                    (os.POSIX_SPAWN_DUP2, copies[1], JOB_FD),
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, copies[2], 1),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setpgroup=0,
                setsigmask=(),
            )

    def hand_over_to_daemon(self) -> None:
        with self._for_daemon:
            if not self._request.is_own:
                _native.hand_over_parser(self._request.id, self._for_daemon.fileno())

    def wait(self) -> Verdict:
        how = "ended without a result"
        # The job may reap its children itself.
        with contextlib.suppress(ChildProcessError):
            status = os.waitpid(self._pid, 0)[1]
            if os.WIFSIGNALED(status):
                how = f"was killed by signal {os.WTERMSIG(status)}"
                with contextlib.suppress(OSError):
                    os.killpg(self._pid, signal.SIGKILL)  # Its workers.
        with self._from_parser, contextlib.suppress(OSError, ValueError):
            sent = json.loads(self._from_parser.recv(1 << 16, socket.MSG_DONTWAIT))
            return Verdict(sent["state"], sent["error"], int(sent.get("size_bytes") or 0) or None)
        return Verdict(_native.PARTIAL, f"the parser {how}; {retry_hint(self._path)}")
