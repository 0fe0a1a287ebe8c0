"""Writes and checks a stopped capture, away from the job's thread."""

from __future__ import annotations

import _thread
import contextlib
import time

from npushim import _cores, _files, _native
from npushim._backends.base import Output, explain
from npushim._capture import Capture
from npushim._native import CANCELLED, DONE, FAILED, PARTIAL
from npushim._parser_process import ParserProcess
from npushim._safety import Guard, belongs_to_job, describe

_WRITE_TIMEOUT_S = 600


class Writers:
    def __init__(self, guard: Guard) -> None:
        self.is_exiting = False
        self._guard = guard
        # One for each capture that is being written, held until it is.
        self._writing: list[_thread.LockType] = []
        # Likewise for each parser that the job's exit has to wait for.
        self._parsing: list[_thread.LockType] = []

    def write(self, capture: Capture) -> None:
        writing, parsing = _thread.allocate_lock(), _thread.allocate_lock()
        writing.acquire()
        parsing.acquire()
        self._writing.append(writing)
        if capture.request.awaits_parser:
            self._parsing.append(parsing)
        if not self.is_exiting:
            with contextlib.suppress(RuntimeError):
                # Unlike threading, this takes no lock that the interrupted job might hold.
                _thread.start_new_thread(self._write_and_parse, (capture, writing, parsing, False))
                return
        self._write_and_parse(capture, writing, parsing, True)

    def wait(self) -> bool:
        """Returns whether all is written."""
        for writing in list(self._writing):
            if writing.acquire(timeout=_WRITE_TIMEOUT_S):
                writing.release()
        return not self._writing

    def wait_for_parsers(self) -> None:
        while self._parsing:
            self._parsing.pop().acquire()

    def _write_and_parse(
        self,
        capture: Capture,
        writing: _thread.LockType,
        parsing: _thread.LockType,
        on_job_thread: bool,
    ) -> None:
        try:
            try:
                if not on_job_thread:
                    _cores.use(_cores.allowed())
                parser = self._guard.run(_write, capture, on_job_thread)
                self._guard.run(capture.tell_listener)
            finally:
                self._writing.remove(writing)
                writing.release()
            # The parser tells the daemon too, so the job never has to wait for it.
            if parser is not None and (not on_job_thread or capture.request.awaits_parser):
                self._guard.run(_await_verdict, capture, parser)
        finally:
            parsing.release()


def _await_verdict(capture: Capture, parser: ParserProcess) -> None:
    verdict = parser.wait()
    _native.end(capture.id, verdict.state, verdict.error, size_bytes=verdict.size_bytes)
    capture.tell_listener()


def _write(capture: Capture, on_job_thread: bool) -> ParserProcess | None:
    profiler, capture.profiler = capture.profiler, None
    assert profiler is not None
    began = time.perf_counter()
    try:
        output = profiler.write(capture.steps)
    except Exception as error:
        reason = explain(error, "writing the trace failed: ")
        _native.end(capture.id, FAILED, reason, steps_captured=0)
        if on_job_thread and belongs_to_job(error):
            raise
        return None
    capture.pause_s += time.perf_counter() - began if on_job_thread else output.gil_held_s
    _native.progress(
        capture.id,
        path=output.path,
        size_bytes=_native.room(output.path)[0],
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
