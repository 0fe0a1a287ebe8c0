"""The shim's one connection to the daemon, and the interface of the features that it carries."""

from __future__ import annotations

import os
import sys
import threading
from typing import Callable

from npushim import _launch, _native
from npushim._backends.base import Backend
from npushim._place import Place
from npushim._safety import Guard, contained


class Feature:
    """A part of the shim that fails alone. The job enters it only through its guard."""

    def __init__(self, connection: Connection, capability: str, title: str) -> None:
        """`capability` is a name from ipc/protocol.cc. `title` is for the job's log."""
        self.connection = connection
        self.capability = capability
        self.guard = Guard(title, connection.on_failure, connection.tidy_up)
        connection.features.append(self)

    def facts(self) -> _native.Facts:
        """What it adds to the facts about the process."""
        return {}

    def facts_while_off(self) -> _native.Facts:
        return {}

    def while_off(self) -> None:
        """Undoes what it can. It runs at the failure, and wherever the job enters from then on."""

    def after_fork_in_child(self) -> None: ...

    def at_exit(self) -> None: ...


class Connection:
    """Tells the daemon what this process is. If this fails, every feature is off."""

    def __init__(self) -> None:
        self.guard = Guard("the shim", self.on_failure, self.tidy_up)
        self.features: list[Feature] = []
        self.backend = Backend()
        self.place = Place()
        self.is_open = False
        self.is_target = False
        self.is_stepping = False  # Whether a step has ended.
        self.on_publish: list[Callable[[], None]] = []
        self._is_hidden = False  # A forked child stays out of sight until it qualifies.

    @contained
    def publish(self) -> None:
        if not self.is_open or (self._is_hidden and not self.is_target):
            return
        facts = _launch.job_facts(self.backend)
        facts.update(self.place.facts())
        for feature in self.features:
            facts.update(feature.guard.run(feature.facts) or feature.facts_while_off())
        facts["rank"], facts["world_size"] = self.placement()
        facts["capabilities"] = [each.capability for each in self.features if each.guard.is_on]
        facts["capabilities"].append("finish")  # So the list is never empty, which means "all".
        facts["target"] = self.is_target
        facts["command"] = _command()
        facts["backend"] = self.backend.name
        _native.publish(threading.main_thread().ident or 0, **facts)
        for callback in self.on_publish:
            callback()

    @contained
    def qualify(self, used: Backend | None = None) -> None:
        """Makes this process a default target, and reads its rank and backend again."""
        self.is_target = self.is_stepping or not _launch.read().is_launcher
        self.backend = used or self.backend
        if used is not None and self.place.engine_role != "scheduler":
            self.place.is_director = False
        self.publish()

    def announce_stop(self, job: str) -> None:
        """Tells npud that the processes of that job are about to be ended on purpose."""
        if job != self.place.stopped_job:
            self.place.stopped_job = job
            self.publish()

    def offer(self, backend: Backend) -> None:
        """For a framework that has been imported. One that is in use keeps its place."""
        if not self.is_target or self.backend.name == "none":
            self.backend = backend

    def placement(self) -> tuple[int | None, int | None]:
        """The rank and the world size."""
        return self.place.placement or _launch.placement(self.backend)

    @property
    def rank(self) -> int:
        return self.placement()[0] or 0

    def failures(self) -> list[str]:
        """Why each feature that is off is so."""
        return list(dict.fromkeys(filter(None, (each.guard.failure for each in self.features))))

    def on_failure(self) -> None:
        if self.guard.failure is not None:
            for feature in self.features:
                feature.guard.failure = feature.guard.failure or self.guard.failure
            _native.close(self.guard.failure)
        self.tidy_up()
        self.publish()

    def tidy_up(self) -> None:
        for feature in self.features:
            if not feature.guard.is_on:
                feature.guard.attempt(feature.while_off)

    @contained
    def after_fork_in_child(self) -> None:
        self._is_hidden, self.is_target = True, False
        self.place.after_fork_in_child()
        for feature in self.features:
            feature.guard.run(feature.after_fork_in_child)

    @contained
    def at_exit(self) -> None:
        try:
            if self.place.drives_ray:
                self.announce_stop(self.place.ray_job)
            for feature in self.features:
                feature.guard.run(feature.at_exit)
        finally:
            # Also after Ctrl-C: the native threads must not enter a dying interpreter.
            _native.close("the job exited before the capture could be stopped and written")


def _command() -> str:
    script = getattr(sys, "argv", [""])[:1] or [""]
    # Until a module that is run with -m has been imported, that is all that argv has.
    return _launch.read().program if script[0] == "-m" else os.path.basename(str(script[0]))
