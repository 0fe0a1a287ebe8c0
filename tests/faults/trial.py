"""Runs one case, and asks `npuctl why` about it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import subprocess
import time
from pathlib import Path
from typing import Any

from faults.case import Case
from faults.judge import Verdict, judge
from faults.outside import Outside
from faults.ranks import PATIENCE_S, Ranks
from faults.testbed import Testbed, open_testbed

DETECTION_LIMIT_S = 15
POLL_S = 0.5
DRY_HANG_S = 3
WARM_UP_STEPS = 2


@dataclasses.dataclass
class Outcome:
    case: Case
    why: dict[str, Any] | None = None
    error: str | None = None  # The run or the command failed, so there is no answer.
    detected_s: float | None = None  # From the fault until a stopped job had the right state.
    # What the job really did, by its own clock.
    step_before_s: float | None = None
    step_during_s: float | None = None
    silent_s: float = 0  # Since the last step of any rank.
    ended_ranks: list[int] = dataclasses.field(default_factory=list)
    run_queue_share: float | None = None  # High if the machine was too busy for a fair run.
    run_s: float = 0

    @property
    def verdict(self) -> Verdict:
        return judge(self.case, None if self.error else self.why)


def run_case(
    case: Case, testbed: Testbed | None = None, keep: Path | None = None, dry: bool = False
) -> Outcome:
    """Starts a testbed of its own if it gets none. `dry` leaves out the question.

    With `keep`, it writes the outcome to NAME.json there, and `why` saves NAME.record.
    """
    if testbed is None:
        with open_testbed() as own:
            return run_case(case, own, keep, dry)
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    record = keep.resolve() / f"{case.name}.record" if keep else None
    outcome, began = Outcome(case), time.monotonic()
    try:
        _run(outcome, testbed, record, dry)
    except (RuntimeError, OSError, ValueError, subprocess.SubprocessError) as error:
        outcome.error = " ".join(str(error).split())
    outcome.run_s = time.monotonic() - began
    if keep:
        text = json.dumps(dataclasses.asdict(outcome), indent=1)
        (keep / f"{case.name}.json").write_text(text + "\n")
    return outcome


def _run(outcome: Outcome, testbed: Testbed, record: Path | None, dry: bool) -> None:
    case = outcome.case
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(contextlib.closing(testbed.new_site()))
        outside = stack.enter_context(contextlib.closing(Outside(case, site)))
        ranks = stack.enter_context(contextlib.closing(Ranks(case, site.folder)))
        ranks.start(testbed, outside.network)
        ranks.await_steps(case.rank, 0)
        key = _job_key(testbed, ranks)
        ranks.await_steps(case.rank, case.start_step)
        outside.inject(ranks)
        fault_began = time.monotonic()

        ranks.follow_until(fault_began + (DRY_HANG_S * dry if case.stops else case.fault_s))
        if not case.stops:
            _measure(outcome, ranks)
            if outcome.ended_ranks:
                raise RuntimeError(f"ranks {outcome.ended_ranks} ended: {ranks.last_words()}")
            outcome.why = None if dry else _why(testbed, key, record)
            return
        deadline = fault_began + (0 if dry else DETECTION_LIMIT_S)
        while outcome.detected_s is None and time.monotonic() < deadline:
            ranks.follow_until(min(time.monotonic() + POLL_S, deadline))
            asked_s = time.monotonic() - fault_began
            outcome.why = _why(testbed, key, record)
            if [job["state"] for job in outcome.why["jobs"]] == [case.expected.state]:
                outcome.detected_s = asked_s
        _measure(outcome, ranks)


def _job_key(testbed: Testbed, ranks: Ranks) -> str:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline and not ranks.ended():
        listed = testbed.ask("status")["processes"]
        keys = [str(process["job"]) for process in listed if process["pid"] in ranks.pids]
        if len(keys) == len(ranks.pids) and len(set(keys)) == 1:
            return keys[0]
        ranks.follow_until(time.monotonic() + 0.2)
    raise RuntimeError(f"the daemons do not list the ranks as one job: {ranks.last_words()}")


def _why(testbed: Testbed, key: str, record: Path | None) -> dict[str, Any]:
    if record is None:
        return testbed.ask("why", "--job", key)
    record.unlink(missing_ok=True)  # Only the last answer counts.
    return testbed.ask("why", "--job", key, "--save", record)


def _measure(outcome: Outcome, ranks: Ranks) -> None:
    case = outcome.case
    times = ranks.times[case.rank]
    outcome.step_before_s = _mean_step_s(times[WARM_UP_STEPS : case.start_step + 1], case)
    if not case.stops:
        outcome.step_during_s = _mean_step_s(times[max(WARM_UP_STEPS, case.start_step) :], case)
    outcome.silent_s = time.monotonic() - max(each[-1] for each in ranks.times if each)
    outcome.ended_ranks = ranks.ended()
    outcome.run_queue_share = ranks.run_queue_share()


def _mean_step_s(times: list[float], case: Case) -> float | None:
    # Whole rounds only, because a host that runs ahead ends its steps in bursts.
    count = (len(times) - 1) // case.sync_every * case.sync_every
    return (times[count] - times[0]) / count if count > 0 else None
