"""Attaches to Ray: the job, the role, and the calls that are a worker's work."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any, Callable

from npushim import _native
from npushim._hooks import patch
from npushim._hooks.step_source import StepSource
from npushim._private import ray as private
from npushim._safety import contained
from npushim._steps import Priority, Steps

_SOURCE_NAME = "Ray task"
_OWN_NAMESPACE = "_ray_internal"
_IDLE_TITLE = "ray::IDLE"
_TEMPORARY_FOLDER = "/runtime_resources/"


class RayHooks:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._connection = steps, steps.connection
        self.guard = steps.guard
        self.source = StepSource(steps, Priority.TASK, _SOURCE_NAME)
        self._seen: tuple[str, str] | None = None  # The worker's title and backend.
        self._is_constructed = False

        owner, name = private.around_task.place()
        if owner is not None:
            patch.replace(owner, name, self._watching_tasks)
        owner, name = private.new_event_loop.place()
        if owner is not None:
            patch.replace(owner, name, self._watching_loops)
        if (hooks := private.after_init.find()) is not None:
            hooks.append(self._on_driver)
        patch.around(*private.disconnect.place(), before=self._on_disconnect)

    def _watching_tasks(self, around: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *titles: _Task(self, around(*titles), titles[-1])

    def _watching_loops(self, new_loop: Callable[[], Any]) -> Callable[[], Any]:
        def call() -> Any:
            loop, place = new_loop(), self._connection.place
            # The first is an async actor's own. Concurrency groups get further ones.
            if place.event_loop is None:
                place.event_loop = loop
                self._connection.publish()
            return loop

        return call

    def _join_job(self, role: str) -> bool:
        """Returns whether it is a user's process, and not one of Ray's own."""
        context, place = sys.modules["ray"].get_runtime_context(), self._connection.place
        # Each cluster counts its jobs from 1.
        session = private.global_worker.get().node.session_name
        place.ray_job = f"ray-{session.partition('_')[2]}-{context.get_job_id()}"
        place.ray_role = role
        with contextlib.suppress(OSError):  # It has been removed already.
            if _TEMPORARY_FOLDER in os.getcwd():
                place.lasting_folder = os.path.expanduser("~")
        return not context.namespace.startswith(_OWN_NAMESPACE) and not role.startswith("_")

    @contained
    def _on_driver(self) -> None:
        place = self._connection.place
        place.drives_ray = True
        if self._join_job("" if place.service else "driver") and not self._connection.is_target:
            place.is_director = True
            self._connection.qualify()
        self._connection.publish()

    @contained
    def _on_disconnect(self) -> None:
        if self._connection.place.drives_ray:
            self._connection.announce_stop(self._connection.place.ray_job)

    @contained
    def before_task(self, title: str) -> Callable[[bool], None] | None:
        """`title` is the worker's between its tasks. Returns what to call after the task."""
        self.notice(title)
        if not self._connection.is_target or not self._steps.counts_tasks_as_work():
            return None
        is_actor = title != _IDLE_TITLE
        is_constructor, self._is_constructed = is_actor and not self._is_constructed, is_actor
        is_step = not is_constructor and self._steps.source_name in ("", _SOURCE_NAME)
        if is_step:
            self.source.announce()
        loop = self._connection.place.event_loop

        def on_model_thread(function: Callable[..., None], *args: Any) -> None:
            if loop is None or is_constructor:
                function(*args)
            elif not loop.is_closed():
                loop.call_soon_threadsafe(function, *args)

        def enter() -> None:
            self._steps.thread.tasks += 1
            (_native.enter_step if is_step else _native.begin_work)()

        def leave(has_failed: bool) -> None:
            self._steps.thread.tasks -= 1
            if not is_step:
                _native.end_work()
                return
            # The task may have built an optimizer, whose steps are the better ones.
            counts = not has_failed and self._steps.source_name == _SOURCE_NAME
            _native.leave_step(not counts)
            if counts:
                self.source.count()

        on_model_thread(enter)
        return lambda has_failed: on_model_thread(leave, has_failed)

    @contained
    def notice(self, title: str) -> None:
        connection = self._connection
        seen = (title, connection.backend.name)
        if seen == self._seen:
            return
        self._seen = seen
        is_actor, has_framework = title != _IDLE_TITLE, connection.backend.name != "none"
        is_users = self._join_job(title.partition("::")[2] if is_actor else "task")
        connection.place.is_director = not has_framework
        if is_users and (is_actor or has_framework):
            self._steps.see_tasks()
            connection.qualify()
        connection.publish()


class _Task:
    """Stands around the context that Ray runs each task in."""

    def __init__(self, hooks: RayHooks, context: Any, title: str) -> None:
        self._hooks, self._context, self._title = hooks, context, title
        self._leave: Callable[[bool], None] | None = None

    def __enter__(self) -> Any:
        self._leave = self._hooks.before_task(self._title)
        return self._context.__enter__()

    def __exit__(self, *error: Any) -> Any:
        if self._leave is not None:
            self._hooks.guard.run(self._leave, error[0] is not None)
        self._hooks.notice(self._title)
        return self._context.__exit__(*error)
