"""Runs the benchmarks, or those that are named. Exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import importlib
import sys

BENCHMARKS = ("idle_step", "command", "pause", "pollers", "hosts", "compare", "large_timeline")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench.sh", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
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
