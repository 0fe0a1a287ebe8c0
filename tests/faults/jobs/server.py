"""Imports PyTorch once, and forks a rank for each line of input. It answers with the pid.

A line is a JSON object: `case`, the rank's `env`, the run's `folder`, and the path of a `network`
namespace or null.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import signal
import sys
from typing import Any

from faults.case import Case
from faults.jobs import host_faults, model, native, rank


def serve() -> dict[str, Any]:
    """Returns only in a child."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Reaps at once, as a launcher does.
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
        else:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            request: dict[str, Any] = json.loads(line)
            return request
    os._exit(0)


def become_rank(request: dict[str, Any]) -> None:
    native.end_with_parent()
    os.environ.update(request["env"])
    os.chdir(request["folder"])
    with open(os.devnull) as nothing, open(f"rank{os.environ['RANK']}.log", "w") as log:
        os.dup2(nothing.fileno(), 0)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if request["network"]:
        native.enter_network(request["network"])
    # Only now, so that the shim starts in this process and reads this rank's variables.
    importlib.import_module("npushim").init()


def main() -> None:
    model.rows_per_second()
    host_faults.load_compiler()
    # A full collection of PyTorch's objects would be a real fault in a healthy run.
    gc.collect()
    gc.freeze()
    request = serve()
    become_rank(request)
    # Nothing catches its exceptions, so a rank fails as a script does.
    rank.train(Case.from_json(request["case"]), int(os.environ["RANK"]))


if __name__ == "__main__":
    main()
