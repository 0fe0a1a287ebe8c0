"""Injects faults into real jobs, and checks what `npuctl why` says. Exits with 1 if a target is missed."""

from __future__ import annotations

import argparse
import contextlib
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable

from faults import report
from faults.case import ALONE, BUSY, JOBS, LIGHT, Case
from faults.judge import judge
from faults.kinds import CONTROLS, FAULTS, KINDS, make_case
from faults.outside import obstacle
from faults.testbed import open_testbed
from faults.trial import Outcome, run_case

__all__ = ["judge", "make_case", "open_testbed", "run_case"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/faults.sh",
        description=__doc__,
        epilog=f"Faults: {', '.join(FAULTS)}. Healthy runs: {', '.join(CONTROLS)}.",
    )
    add = parser.add_argument
    add("--faulty", type=int, default=200, metavar="N", help="runs with a fault (200)")
    add("--healthy", type=int, default=100, metavar="N", help="runs without one (100)")
    add("--seed", type=int, default=0, help="of the first run; each further run adds 1")
    add("--only", default=",".join(KINDS), metavar="KIND[,KIND]", help="only these kinds")
    add("--job", choices=JOBS, help="only this job")
    add("--parallel", type=int, default=3, metavar="N", help="runs at once (3)")
    add("--keep", type=Path, metavar="DIR", help="keep each case, its answer and its record")
    add("--dry", action="store_true", help="do not ask why; print the effect of each fault")
    arguments = parser.parse_args()
    arguments.only = arguments.only.split(",")
    if unknown := [name for name in arguments.only if name not in KINDS]:
        parser.error(f"no such kind: {', '.join(unknown)}; --help lists them")
    if arguments.parallel < 1:
        parser.error("--parallel must be 1 or more")
    return arguments


def plan(arguments: argparse.Namespace) -> list[Case]:
    """The kinds take turns, so each gets an equal share of the runs."""
    cases: list[Case] = []
    for group, count in ((FAULTS, arguments.faulty), (CONTROLS, arguments.healthy)):
        names = []
        for name, kind in group.items():
            if count and name in arguments.only and arguments.job in (None, *kind.jobs):
                if reason := obstacle(name):
                    print(f"Left out {name}: {reason}")
                else:
                    names.append(name)
        for index in range(count if names else 0):
            cases.append(
                make_case(names[index % len(names)], arguments.seed + index, arguments.job)
            )
    return cases


def run_all(cases: list[Case], parallel: int, run: Callable[[Case], None]) -> None:
    """Only the first lane takes busy cases, so that runs do not cause faults in each other."""
    light, busy, alone = (
        deque(case for case in cases if case.load == load) for load in (LIGHT, BUSY, ALONE)
    )

    def drain(*queues: deque[Case]) -> None:
        for queue in queues:
            for _ in range(len(queue)):
                case = None
                with contextlib.suppress(IndexError):  # Another lane took the last one.
                    case = queue.popleft()
                if case:
                    run(case)

    with ThreadPoolExecutor(parallel) as pool:
        lanes = [pool.submit(drain, busy, light)]
        lanes += [pool.submit(drain, light) for _ in range(parallel - 1)]
        try:
            for lane in lanes:
                lane.result()
        finally:  # After Ctrl-C, start no more.
            light.clear()
            busy.clear()
    drain(alone)


def main() -> int:
    arguments = parse_arguments()
    cases = plan(arguments)
    if not cases:
        print("No run fits these flags.", file=sys.stderr)
        return 2
    outcomes: list[Outcome] = []
    lock, began = threading.Lock(), time.monotonic()

    def run(case: Case) -> None:
        outcome = run_case(case, testbed, arguments.keep, arguments.dry)
        with lock:
            outcomes.append(outcome)
            if arguments.dry:
                print(report.describe_dry_run(outcome), flush=True)
            elif outcome.verdict.is_miss:
                print(report.describe_miss(outcome), flush=True)

    with open_testbed() as testbed:
        run_all(cases, arguments.parallel, run)
    print(f"Runs: {len(outcomes)}, in {(time.monotonic() - began) / 60:.1f} minutes")
    if arguments.dry:
        return int(any(outcome.error for outcome in outcomes))
    return int(not report.print_totals(outcomes))


if __name__ == "__main__":
    sys.exit(main())
