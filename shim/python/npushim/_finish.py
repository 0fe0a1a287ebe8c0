"""Writes and checks a stopped capture, away from the job's thread."""

from __future__ import annotations

import _thread
import time

from npushim import _cores, _files, _native
from npushim._backends.base import Output, explain
from npushim._capture import Capture
from npushim._parser_process import ParserProcess
from npushim._safety import belongs_to_job, contained, describe

_WRITE_TIMEOUT_S = 600

exiting = False
# One for each capture that is being written, held until it is.
_writers: list[_thread.LockType] = []
# Likewise for each parser that the job's exit has to wait for.
_parsers: list[_thread.LockType] = []


def write(capture: Capture) -> None:
    writing = _thread.allocate_lock()
    writing.acquire()
    _writers.append(writing)
    parsing = _thread.allocate_lock()
    parsing.acquire()
    if capture.request.awaits_parser:
        _parsers.append(parsing)
    if not exiting:
        try:
            # Unlike threading, this takes no lock that the interrupted job might hold.
            _thread.start_new_thread(_write_and_parse, (capture, writing, parsing, False))
        except RuntimeError:
            pass
        else:
            return
    _write_and_parse(capture, writing, parsing, True)


def is_writing() -> bool:
    return bool(_writers)


def wait_for_writers() -> None:
    for writing in list(_writers):
        if writing.acquire(timeout=_WRITE_TIMEOUT_S):
            writing.release()


def wait_for_parsers() -> None:
    while _parsers:
        _parsers.pop().acquire()


def after_fork_in_child() -> None:
    _writers.clear()
    _parsers.clear()


def _write_and_parse(
    capture: Capture, writing: _thread.LockType, parsing: _thread.LockType, on_job_thread: bool
) -> None:
    try:
        try:
            if not on_job_thread:
                _cores.use(_cores.allowed())
            parser = _write(capture, on_job_thread)
        finally:
            _writers.remove(writing)
            writing.release()
        # The parser tells the daemon too, so the job never has to wait for it.
        if parser is not None and (not on_job_thread or capture.request.awaits_parser):
            _report_verdict(capture, parser)
    finally:
        parsing.release()


@contained
def _report_verdict(capture: Capture, parser: ParserProcess) -> None:
    capture.report(parsing="", **parser.wait())


@contained
def _write(capture: Capture, on_job_thread: bool) -> ParserProcess | None:
    profiler, capture.profiler = capture.profiler, None
    assert profiler is not None
    began = time.perf_counter()
    try:
        output = profiler.write(capture.steps)
    except Exception as error:
        reason = explain(error, "writing the trace failed: ")
        capture.report(state="failed", error=reason, steps_captured=0)
        if on_job_thread and belongs_to_job(error):
            raise
        return None
    capture.pause_s += time.perf_counter() - began if on_job_thread else output.gil_held_s
    capture.report(
        path=output.path,
        size_bytes=_native.room(output.path)[0],
        pause_us=capture.pause_us,
        warning=[*profiler.warnings, *filter(None, [output.warning])],
    )
    state, error_text = _verdict(capture, output)
    if not output.needs_parsing or state == "cancelled":
        if not capture.request.is_own:
            _files.hand_over(capture.request.id, output.path)
        capture.report(state=state, error=error_text)
        return None
    try:
        parser = ParserProcess(capture.request, output.path, state, error_text)
    except OSError as error:
        reason = f"the parser could not start ({describe(error)}); the raw data is kept"
        capture.report(state="partial", error=reason)
        return None
    capture.report(state="finishing", parsing=True)
    parser.hand_over_to_daemon()
    return parser


def _verdict(capture: Capture, output: Output) -> tuple[str, str]:
    wanted = capture.request.iterations
    reasons = [capture.reason, output.problem]
    if capture.reason and wanted:
        reasons[0] += f", after {len(capture.steps)} of {wanted} steps"
    state = "partial" if output.problem and capture.state == "done" else capture.state
    return state, "; ".join(filter(None, reasons))
