"""Notices when threads that a profiler does not cover do work during a capture."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import Callable

# Threads of libraries that run no model code.
_HELPER_THREADS = ("QueueFeederThread", "_pin_memory_loop", "tqdm", "_read_thread")
_LEAST_THREAD_S = 0.001
# The shim's own short-lived threads, or a library's heartbeat, may use this much.
_LEAST_WORK_S = 0.01
_LEAST_SHARE = 0.05
_ENDED = "threads that have ended"


class OtherThreads:
    """Made, and asked, on the thread that is covered."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._process_s = time.process_time()
        self._used_s = _used_by_each()

    def missed_work(self) -> tuple[str, bool]:
        """What they did, or ""; and whether that is much, beside the length of the capture."""
        process_s = time.process_time() - self._process_s
        grown = {tid: s - self._used_s.get(tid, 0) for tid, s in _used_by_each().items()}
        # Before Python 3.9.6, enumerate() takes a lock that the interrupted job may hold.
        threads: dict[int, threading.Thread] = vars(threading)["_active"].copy()
        work = [
            (grown.get(getattr(thread, "native_id", None) or 0, 0), thread.name)
            for thread in threads.values()
            if thread.ident != threading.get_ident() and not _is_helper(thread)
        ]
        if (ended_s := process_s - sum(grown.values())) > _LEAST_WORK_S:
            work.append((ended_s, _ENDED))
        busy = sorted((each for each in work if each[0] > _LEAST_THREAD_S), reverse=True)
        used_s = sum(seconds for seconds, _ in busy)
        is_much = used_s > _LEAST_SHARE * (time.monotonic() - self._began)
        if not is_much and used_s < _LEAST_WORK_S:
            return "", False
        text = (
            f"only one thread is recorded; other threads used {used_s * 1000:.0f} ms of CPU time, "
            "and their CPU operators are not in the trace "
            f"({', '.join(name for _, name in busy[:5])})"
        )
        return text, is_much


def _used_by_each() -> dict[int, float]:
    used = {}
    with contextlib.suppress(OSError):
        for tid in map(int, os.listdir("/proc/self/task")):
            with contextlib.suppress(OSError):  # It has just ended.
                used[tid] = time.clock_gettime(~tid << 3 | 6)  # Linux's id of a thread's clock.
    return used


def _is_helper(thread: threading.Thread) -> bool:
    target: Callable[..., object] | None = getattr(thread, "_target", None)
    names = f"{thread.name} {type(thread).__module__} {getattr(target, '__name__', '')}"
    return any(helper in names for helper in _HELPER_THREADS)
