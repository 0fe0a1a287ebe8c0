"""torch.profiler on all threads of the CPU, which any thread may start and stop."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from npushim import _native
from npushim._backends.kineto import KinetoProfiler
from npushim._private import torch as private


class AllThreadsProfiler(KinetoProfiler):
    _is_on = False

    def _settings(self) -> dict[str, Any]:
        return {"experimental_config": private.experimental_config(profile_all_threads=True)}

    def start(self) -> None:
        super().start()
        self._is_on = True

    def stop(self) -> None:
        self._is_on = False
        super().stop()

    def silence_in_child(self) -> None:
        self._ranges.unwatch()
        _native.detach_kineto(True)  # Or the child's exit would destroy it, and crash.

    def cleanups(self) -> Sequence[Callable[[], object]]:
        return (self._ranges.end_all, self._turn_off)

    def _turn_off(self) -> None:
        """PyTorch tells only whether a profiler of this one thread is on."""
        if self._prepared:
            private.start_trace(self._profile.profiler)
        if self._prepared or self._is_on:
            self._prepared = self._is_on = False
            private.on_profiler_stop()
            private.disable_unobserved()
