"""Writes and checks a stopped capture, away from the job's thread."""

from __future__ import annotations

import math

from npushim import _files, _marks, _native
from npushim._backends.base import Output, explain
from npushim._capture import Capture
from npushim._native import CANCELLED, DONE, FAILED, PARTIAL
from npushim._parser_process import ParserProcess
from npushim._safety import Guard, describe
from npushim._task import PATIENCE_S, Task

# As long as the native thread waits before it gives a writer up.
_AWAITED_PATIENCE_S = 61


class Writers:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._writing: dict[Task, Capture] = {}
        self._awaited_parsers: list[Task] = []

    def write(self, capture: Capture) -> None:
        self._writing = {task: each for task, each in self._writing.items() if not task.is_done}
        try:
            self._writing[Task(lambda: self._guard.run(self._write, capture))] = capture
        except RuntimeError:
            capture.profiler = None
            reason = "no thread could start to write the trace: the job is at its limit of threads"
            _native.end(capture.id, FAILED, reason, steps_captured=0)
            capture.tell_listener()

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished())

    def wait(self, patience_s: float = PATIENCE_S) -> None:
        """Waits while they make progress."""
        for task in self._unfinished():
            task.wait(patience_s)

    def wait_at_exit(self, deadline: float) -> None:
        """`deadline` does not apply to what the job itself has asked for."""
        for task, capture in self._unfinished().items():
            if capture.request.awaits_data:
                task.wait(_AWAITED_PATIENCE_S)
            else:
                task.wait(math.inf, deadline)
        while self._awaited_parsers:
            self._awaited_parsers.pop().wait(math.inf)
        _native.park_writers()

    def _unfinished(self) -> dict[Task, Capture]:
        """Without those that hang, and that the native thread has given up."""
        return {
            task: capture
            for task, capture in self._writing.copy().items()
            if not task.is_done and (capture.is_written or not _has_ended(capture))
        }

    def _write(self, capture: Capture) -> None:
        _native.watch_writer()
        parser = _write(capture)
        capture.tell_listener()
        # The parser tells the daemon too, so the job never has to wait for it.
        if parser is not None:
            task = Task(lambda: self._guard.run(_await_verdict, capture, parser))
            if capture.request.awaits_parser:
                self._awaited_parsers.append(task)


def _has_ended(capture: Capture) -> bool:
    report = _native.report(capture.id)
    return report is None or _native.is_final(report.state)


def _await_verdict(capture: Capture, parser: ParserProcess) -> None:
    verdict = parser.wait()
    _native.end(capture.id, verdict.state, verdict.error, size_bytes=verdict.size_bytes)
    capture.tell_listener()


def _write(capture: Capture) -> ParserProcess | None:
    profiler, capture.profiler = capture.profiler, None
    assert profiler is not None
    try:
        output = profiler.write(capture.steps)
    except Exception as error:
        reason = explain(error, "writing the trace failed: ")
        capture.is_written = True
        _native.end(capture.id, FAILED, reason, steps_captured=0)
        return None
    _marks.mark_folder(output.path, _marks.JUMP_FILE, _marks.JUMP_KEY, capture.clock.jump_s)
    _marks.mark_folder(output.path, _marks.JOB_FILE, _marks.JOB_KEY, capture.request.job)
    _marks.mark_folder(output.path, _marks.ROLE_FILE, _marks.ROLE_KEY, capture.request.role)
    capture.is_written = True
    capture.pause_s += output.gil_held_s
    _native.progress(
        capture.id,
        path=output.path,
        size_bytes=_native.tree_bytes(output.path),
        pause_us=capture.pause_us,
        warnings=[*profiler.warnings, *filter(None, [output.warning])],
    )
    state, error_text = _verdict(capture, output)
    if not output.needs_parsing or state == CANCELLED:
        if not capture.request.is_own:
            _files.hand_over(capture.id, output.path)
        _native.end(capture.id, state, error_text)
        return None
    try:
        parser = ParserProcess(capture.request, output.path, state, error_text)
    except OSError as error:
        reason = f"the parser could not start ({describe(error)}); the raw data is kept"
        _native.end(capture.id, PARTIAL, reason)
        return None
    _native.parsing(capture.id)
    parser.hand_over_to_daemon()
    return parser


def _verdict(capture: Capture, output: Output) -> tuple[_native.State, str]:
    wanted = capture.request.iterations
    reason = capture.reason
    if reason and wanted:
        reason += f", after {len(capture.steps)} of {wanted} steps"
    state = PARTIAL if output.problem and capture.state == DONE else capture.state
    return state, "; ".join(filter(None, [reason, output.problem]))
