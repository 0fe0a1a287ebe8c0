"""Converts to and from the flat lists that the native core takes."""

from __future__ import annotations

import os
from typing import Mapping, Sequence, Union

Value = Union[str, int, Sequence[str], None]


def flatten(fields: Mapping[str, Value]) -> list[str]:
    """Leaves out None, and repeats the key for each item of a list."""
    flat: list[str] = []
    for key, value in fields.items():
        if value is None:
            continue
        if isinstance(value, int):
            value = str(int(value))
        for item in [value] if isinstance(value, str) else value:
            flat += [key, _encodable(item)]
    return flat


def unflatten(flat: Sequence[str]) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for key, value in zip(flat[::2], flat[1::2]):
        fields.setdefault(key, []).append(value)
    return fields


def _encodable(text: str) -> str:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode("ascii", "backslashreplace").decode()
    return text
