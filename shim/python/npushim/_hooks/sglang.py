"""Attaches to SGLang's scheduler."""

from __future__ import annotations

import socket
from typing import Any

from npushim._hooks.engines import Batch, EngineStep, around_method
from npushim._safety import contained
from npushim._steps import Steps


def _batch_of(batch: Any) -> Batch:
    requests, attended = len(batch.reqs), getattr(batch, "seq_lens_sum", None) or 1
    if batch.forward_mode.is_decode():
        return Batch(0, 0, requests, requests, attended)
    decodes = len(batch.decoding_reqs or ())
    tokens = batch.extend_num_tokens or requests
    return Batch(
        requests - decodes, tokens - decodes, decodes, decodes, tokens * attended // requests
    )


class Sglang:
    """Each of its scheduler processes also runs the model."""

    def __init__(self, steps: Steps, module: Any) -> None:
        self.guard = steps.guard
        self._step = EngineStep(steps, "SGLang run_batch")
        self._is_step = False
        around_method(module.Scheduler, "__init__", self._on_scheduler)
        around_method(module.Scheduler, "run_batch", self._before_batch, self._after_batch)

    @contained
    def _on_scheduler(self, _scheduler: Any, server: Any, ports: Any, *_: Any) -> None:
        instance = getattr(ports, "instance_id", "") or f"{socket.gethostname()}:{server.port}"
        self._step.join("worker", f"sglang-{server.dist_init_addr or instance}", "")

    @contained
    def _before_batch(self, _scheduler: Any, batch: Any, *_: Any) -> None:
        # A data-parallel rank with no request runs empty batches.
        self._is_step = bool(batch.reqs)
        if self._is_step:
            self._step.begin()
            self._step.describe(_batch_of(batch))

    @contained
    def _after_batch(self, _scheduler: Any, _result: Any, has_returned: bool) -> None:
        self._step.end(counts=self._is_step and has_returned)
