"""What inference engines have in common: steps that have batches, in a service."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from npushim import _compiler, _native
from npushim._hooks import patch
from npushim._hooks.step_source import StepSource
from npushim._steps import Priority, Steps


class Batch(NamedTuple):
    prefill_requests: int = 0
    prefill_tokens: int = 0
    decode_requests: int = 0
    decode_tokens: int = 0
    attended_tokens: int = 0  # For each of those tokens, the length of its sequence.

    def label(self) -> str:
        return (
            f"Batch: prefill {self.prefill_requests} requests, {self.prefill_tokens} tokens; "
            f"decode {self.decode_requests} requests, {self.decode_tokens} tokens"
        )


class EngineStep:
    """A step that may begin in one call and end in another. An engine has one at a time."""

    def __init__(self, steps: Steps, name: str) -> None:
        self.steps = steps
        self.source = StepSource(steps, Priority.SERVING, name)
        self._is_open = False

    def join(self, role: str, service: str, group: str) -> None:
        place = self.steps.connection.place
        place.engine_role, place.service, place.group = role, service, group
        place.is_director = role == "scheduler"
        self.source.announce()
        self.steps.connection.qualify()

    def begin(self) -> None:
        self.end()
        self._is_open = self.steps.begins_steps(Priority.SERVING)
        if self._is_open:
            _native.enter_step()

    def describe(self, batch: Batch) -> None:
        if self.steps.begins_steps(Priority.SERVING):
            _native.set_batch(*batch)
            self.steps.describe_step(batch.label)

    def end(self, counts: bool = False) -> None:
        if self._is_open:
            self._is_open = False
            _native.leave_step(not counts)
        if counts:
            self.source.count()


def around_method(
    owner: type,
    name: str,
    before: Callable[..., object] | None = None,
    after: Callable[[Any, Any, bool], object] | None = None,
) -> None:
    """`before` gets the call's arguments; `after` the instance, the result and whether it has one."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @_compiler.run_as_is
        def call(instance: Any, *args: Any, **kwargs: Any) -> Any:
            if before is not None:
                before(instance, *args, *kwargs.values())
            result, has_returned = None, False
            try:
                result = method(instance, *args, **kwargs)
                has_returned = True
                return result
            finally:
                if after is not None:
                    after(instance, result, has_returned)

        return call

    if callable(getattr(owner, name, None)):
        patch.replace(owner, name, decorate)
