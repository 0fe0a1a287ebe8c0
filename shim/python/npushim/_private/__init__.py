"""The frameworks' private names, which any release may change. Each framework has one module here.

No other code spells out such a name. `npuctl doctor` shows which are missing.
"""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from typing import Any

from npushim import _native
from npushim._safety import describe, say

NO_CAPTURE = "no capture can run"


def nothing(*_arguments: Any) -> None:
    """The fallback for a call that can be left out."""


class Name:
    """`without` says what a user loses if it is missing. It is empty if the fallback is as good.

    Each place is "module:attribute.attribute", and the first that exists is used.
    """

    def __init__(self, *places: str, without: str = NO_CAPTURE, fallback: Any = None) -> None:
        self.without = without
        self._places = [place.split(":") for place in places]
        self._getters = [(module, operator.attrgetter(path)) for module, path in self._places]
        self._fallback = fallback

    def __str__(self) -> str:
        return ".".join(self._places[0])

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """If it raises and has a fallback, it counts as missing from then on."""
        try:
            return self.get()(*args, **keywords)
        except Exception as error:
            if self._fallback is None or not self._getters:
                raise
            self._getters = []
            if self.without:
                say(f"{self} failed ({describe(error)}), so {self.without}; upgrade npushim")
            return self._fallback(*args, **keywords)

    def find(self) -> Any:
        """None if it is missing. It is looked up each time, since other code may replace it."""
        for module, getter in self._getters:
            try:
                return getter(_imported(module))
            except Exception:  # Importing a module of another version may raise anything.
                continue
        return None

    def get(self) -> Any:
        """Raises Problem if it is missing and has no fallback."""
        found = self.find()
        if found is None and self._fallback is None:
            raise _native.Problem(self.problem())
        return self._fallback if found is None else found

    def place(self) -> tuple[Any, str]:
        """Its owner and its attribute, for patching. The owner is None if it is missing."""
        module, path = self._places[0]
        *owners, attribute = path.split(".")
        if self.find() is None:
            return None, attribute
        return functools.reduce(getattr, owners, _imported(module)), attribute

    def problem(self) -> str:
        return f"this version has no {self}, so {self.without}; upgrade npushim"


def _imported(module: str) -> Any:
    return sys.modules.get(module) or importlib.import_module(module)


def names_in(module: Any) -> list[Name]:
    return [value for value in vars(module).values() if isinstance(value, Name)]


def obstacle(module: Any) -> str | None:
    """Why no capture can run, if it needs one of the module's names and that is missing."""
    needed = (name for name in names_in(module) if name.without == NO_CAPTURE)
    return next((name.problem() for name in needed if name.find() is None), None)
