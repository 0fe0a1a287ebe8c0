"""Runs the benchmarks, or those that are named. Exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import importlib
import os
import shutil
import sys

import peers

BENCHMARKS = (
    "steps",
    "start_up",
    "command",
    "processes",
    "hosts",
    "delayed_hosts",
    "many_hosts",
    "idle",
    "recorder",
    "why",
    "compare",
    "cluster",
    "pause",
    "costs",
    "budget",
    "pollers",
    "large_timeline",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench.sh", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--dynolog", metavar="PATH", help="also measure this dynolog; needs root")
    arguments = parser.parse_args()
    names = arguments.names or BENCHMARKS
    if arguments.dynolog:
        peers.dynolog = shutil.which(arguments.dynolog)
        if not peers.dynolog or not peers.can_run():
            parser.error("--dynolog takes the path of a program, and needs root")
        peers.dynolog = os.path.abspath(peers.dynolog)
    if not set(names) <= set(BENCHMARKS):
        parser.error(f"the benchmarks are {', '.join(BENCHMARKS)}")

    print("| Measure | Result | Peer | Target |\n|---|---|---|---|")
    missed = False
    for name in names:
        for figure in importlib.import_module(name).measure():
            verdict = {None: "", True: ": met", False: ": MISSED"}[figure.met]
            print(f"| {' | '.join(figure[:4])}{verdict} |", flush=True)
            missed |= figure.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
