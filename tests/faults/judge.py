"""Compares what `npuctl why` said with the right answer."""

from __future__ import annotations

from typing import Any, NamedTuple

from faults.case import Case


class Verdict(NamedTuple):
    is_right: bool  # The state, and the first finding's cause and ranks. Or no finding, if healthy.
    has_function: bool | None  # None if the fault has no function.
    said: str

    @property
    def is_miss(self) -> bool:
        return not self.is_right or self.has_function is False


def judge(case: Case | dict[str, Any], why_json: dict[str, Any] | None) -> Verdict:
    """Also takes "case" and "why" as they are in a file that --keep wrote."""
    expected = (case if isinstance(case, Case) else Case.from_json(case)).expected
    no_function = False if expected.function else None
    jobs = (why_json or {}).get("jobs", [])
    if len(jobs) != 1:
        return Verdict(False, no_function, f"{len(jobs)} jobs" if why_json else "nothing")
    state, findings = jobs[0]["state"], jobs[0]["findings"]
    if not findings:
        is_right = state == expected.state and not expected.causes
        return Verdict(is_right, no_function, f"{state}, no finding")

    first = findings[0]
    is_right = (
        state == expected.state
        and first["cause"] in expected.causes
        and sorted(first["ranks"]) in expected.ranks
    )
    # A method may come with its class.
    functions = [frame.partition(" (")[0].rpartition(".")[2] for frame in first["where"]]
    said = f"{state}, {first['cause']} on {first['ranks']}"
    if functions:
        said += f" in {' < '.join(functions[:4])}"
    if findings[1:]:
        said += f", then {', '.join(finding['cause'] for finding in findings[1:])}"
    return Verdict(is_right, expected.function in functions if expected.function else None, said)
