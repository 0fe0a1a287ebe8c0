"""Describes every thread's Python stack, for `npuctl stacks`. It runs on a thread of the shim's."""

from __future__ import annotations

import itertools
import threading
import traceback
from types import FrameType

# Together these keep the answer within one message.
_MAX_FRAMES = 100
_MAX_TEXT_CHARACTERS = 250
_MAX_BYTES = 56_000
_FIELD_BYTES = 16


def describe(frames: dict[int, FrameType], stepping_thread: int) -> list[str]:
    """Returns "thread" and "frame" fields. The thread that steps, else the main one, is first."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    main_thread = threading.main_thread().ident
    fields: list[str] = []
    room = _MAX_BYTES
    for thread in sorted(frames, key=lambda each: (each != stepping_thread, each != main_thread)):
        entries = [("thread", str(names.get(thread, "unnamed")))]
        entries += [("frame", text) for text in _frame_texts(frames[thread])]
        for key, text in entries:
            encoded = text[:_MAX_TEXT_CHARACTERS].encode(errors="replace")
            room -= len(encoded) + _FIELD_BYTES
            if room < 0:
                return [*fields, "thread", "(there is more than fits)"]
            fields += [key, encoded.decode()]
    return fields


def _frame_texts(innermost: FrameType) -> list[str]:
    # traceback.extract_stack would read source files, perhaps from the file system that has hung.
    texts = [
        f"{frame.f_code.co_name} ({frame.f_code.co_filename}:{line})"
        for frame, line in itertools.islice(traceback.walk_stack(innermost), _MAX_FRAMES + 1)
    ]
    return texts if len(texts) <= _MAX_FRAMES else [*texts[:_MAX_FRAMES], "(and further frames)"]
