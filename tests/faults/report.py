"""Puts outcomes into words, and compares their totals with the targets."""

from __future__ import annotations

import statistics

from faults.case import Case
from faults.trial import Outcome

RIGHT_PERCENT = 98


def describe_miss(outcome: Outcome) -> str:
    case = outcome.case
    said = (
        f"the run failed: {outcome.error}" if outcome.error else f"why said {outcome.verdict.said}"
    )
    count = "--healthy" if case.is_healthy else "--faulty"
    repeat = f"--only {case.kind} --job {case.job} --seed {case.seed} {count} 1"
    return f"MISS {repeat}: expected {_expectation(case)}; {said}; {_effect(outcome)}"


def describe_dry_run(outcome: Outcome) -> str:
    case = outcome.case
    plan = f"{case.world_size} ranks, steps of {_ms(case.step_s)}"
    if not case.stops and not case.is_healthy and case.kind != "past_stall":
        plan += f" +{case.cost:.0%}"
    return f"{case.name}: {plan}; {outcome.error or _effect(outcome)}; {outcome.run_s:.1f} s"


def print_totals(outcomes: list[Outcome]) -> bool:
    """Returns whether every target is met. A run that failed counts as a miss."""
    faulty = [each.verdict for each in outcomes if not each.case.is_healthy]
    healthy = [each.verdict.is_right for each in outcomes if each.case.is_healthy]
    functions = [each.has_function for each in faulty if each.has_function is not None]
    rows = [
        (
            "The right state, rank and cause first",
            [each.is_right for each in faulty],
            RIGHT_PERCENT,
        ),
        ("The right function, where there is one", functions, 100),
        ("No finding in a healthy run", healthy, 100),
    ]
    print("| Measure | Result | Target |\n|---|---|---|")
    all_met = True
    for measure, results, percent in rows:
        if results:
            is_met = 100 * sum(results) >= percent * len(results)
            verdict = "met" if is_met else "MISSED"
            print(f"| {measure} | {sum(results)} of {len(results)} | {percent}%: {verdict} |")
            all_met &= is_met
    hangs = [each for each in outcomes if each.case.expected.state == "hung"]
    if times := [each.detected_s for each in hangs if each.detected_s is not None]:
        result = f"{statistics.median(times):.1f} s; {max(times):.1f} s"
        print(f"| Time until a hang is reported: median; longest | {result} | |")
    kinds = {each.case.kind for each in outcomes if not each.case.is_healthy}
    print(f"| Kinds of fault; jobs | {len(kinds)}; {len({o.case.job for o in outcomes})} | |")
    return all_met


def _expectation(case: Case) -> str:
    expected = case.expected
    if case.is_healthy:
        return f"{expected.state}, no finding"
    ranks = " or ".join(map(str, expected.ranks))
    where = f" in {expected.function}" if expected.function else ""
    return f"{expected.state}, {' or '.join(expected.causes)} on {ranks}{where}"


def _effect(outcome: Outcome) -> str:
    if outcome.case.stops:
        return f"no step for {outcome.silent_s:.1f} s, ended ranks {outcome.ended_ranks}"
    steps = f"mean step {_ms(outcome.step_before_s)}, then {_ms(outcome.step_during_s)}"
    return f"{steps}, run-queue wait {outcome.run_queue_share or 0:.0%}"


def _ms(seconds: float | None) -> str:
    return "none" if seconds is None else f"{seconds * 1000:.0f} ms"
