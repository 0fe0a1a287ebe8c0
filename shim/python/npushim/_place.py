"""What a framework knows of this process's place in its job, beyond what a launcher says."""

from __future__ import annotations

import os
from typing import Any

from npushim import _native

_MOST_ROLE_CHARACTERS = 64


class Place:
    def __init__(self) -> None:
        self.ray_job = ""
        self.ray_role = ""
        self.drives_ray = False  # Ray ends the job's workers when this process leaves.
        self.service = ""  # An inference service, with all of its engines.
        self.engine_role = ""
        self.group = ""
        self.placement: tuple[int, int] | None = None  # The rank in that group, and its size.
        self.is_director = False  # It starts or schedules work, and has shown no model of its own.
        self.stopped_job = ""  # As in ipc/protocol.h.
        self.lasting_folder = ""
        self.event_loop: Any = None  # Of the thread that runs the model.

    @property
    def role(self) -> str:
        """It holds nothing that a list of roles, or a JSON string, would have to escape."""
        chosen = " ".join(os.environ.get("NPUD_ROLE", "").split()).strip("'\"")
        role = (chosen or self.ray_role or self.engine_role)[:_MOST_ROLE_CHARACTERS]
        return "".join(c if c.isalnum() or c in " ._-:" else "_" for c in role)

    @property
    def is_engine(self) -> bool:
        return bool(self.engine_role)

    def facts(self) -> _native.Facts:
        return {
            "role": self.role,
            "framework_job": self.ray_job or self.service,
            "is_service": bool(self.service) and not self.ray_job,
            "group": self.group,
            "directs": self.is_director,
            "stopped_job": self.stopped_job,
            "is_engine": self.is_engine,
            "lasting_folder": self.lasting_folder,
            "has_event_loop": self.event_loop is not None,
        }

    def after_fork_in_child(self) -> None:
        self.service = self.engine_role = self.group = self.stopped_job = ""
        self.is_director = self.drives_ray = False
        self.placement = self.event_loop = None

    def wake_event_loop(self) -> None:
        """On a thread of the shim's own."""
        if self.event_loop is not None and not self.event_loop.is_closed():
            self.event_loop.call_soon_threadsafe(_native.run_interrupt)
