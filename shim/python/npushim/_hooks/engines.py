"""Inference engines: their steps, their batches, and the service that they are a part of."""

from __future__ import annotations

import functools
import re
import socket
from typing import Any, Callable, NamedTuple

from npushim import _compiler, _native
from npushim._hooks import patch
from npushim._hooks.step_source import StepSource
from npushim._safety import contained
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


def _vllm_batch(scheduled: Any) -> Batch:
    cached = scheduled.scheduled_cached_reqs
    computed = dict(zip(cached.req_ids, cached.num_computed_tokens))
    prefills = {each.req_id: each.num_computed_tokens for each in scheduled.scheduled_new_reqs}
    # Before 0.11 there is no such list, and a later chunk of a prompt counts as a decode.
    for request, outputs in zip(cached.req_ids, getattr(cached, "num_output_tokens", ())):
        if outputs == 0:
            prefills[request] = computed[request]
    computed.update(prefills)
    tokens = scheduled.num_scheduled_tokens
    prefill_tokens = sum(tokens.get(request, 0) for request in prefills)
    return Batch(
        len(prefills),
        prefill_tokens,
        len(tokens) - len(prefills),
        scheduled.total_num_scheduled_tokens - prefill_tokens,
        sum(count * (count + computed.get(request, 0)) for request, count in tokens.items()),
    )


def _vllm_place(config: Any) -> tuple[str, str]:
    """The service, and the engine in it. Each command that starts a part has its own instance_id."""
    parallel = config.parallel_config
    instance = re.sub(r"_dp\d+$", "", str(config.instance_id))
    service = f"{socket.gethostname()}-{instance}" if len(instance) < 8 else instance
    if not _native.is_local_rendezvous(f"{parallel.data_parallel_master_ip}:"):
        service = f"{parallel.data_parallel_master_ip}:{parallel.data_parallel_rpc_port}"
    elif getattr(parallel, "nnodes", 1) > 1:
        service = f"{parallel.master_addr}:{parallel.master_port}"
    index = getattr(parallel, "data_parallel_index", parallel.data_parallel_rank)
    return f"vllm-{service}", f"{service}/engine{index}"


class Vllm:
    """Workers on any device, vLLM on Ascend's among them, derive from one class."""

    def __init__(self, steps: Steps) -> None:
        self.guard = steps.guard
        self._steps = steps
        self._worker: EngineStep | None = None
        self._scheduler: EngineStep | None = None
        self._samples_apart = False
        self._is_step = False
        self._outer_sources: list[int] = []
        self._has_completed = False

    def hook_workers(self, module: Any) -> None:
        around_method(module.WorkerBase, "__init__", after=self._on_worker)

    def hook_scheduler(self, module: Any) -> None:
        core = module.EngineCore
        around_method(core, "__init__", after=self._on_core)
        for name in ("step", "step_with_batch_queue"):
            around_method(core, name, self._before_schedule, self._after_schedule)

    def hook_client(self, module: Any) -> None:
        around_method(module.MPClient, "shutdown", self._on_shutdown)

    @contained
    def _on_shutdown(self, client: Any, *_: Any) -> None:
        """It kills the engines, by default at once. It does so too after one of them has failed."""
        if client.resources.engine_manager is not None and not client.resources.engine_dead:
            self._steps.connection.place.stopped_service = _vllm_place(client.vllm_config)[0]
            self._steps.connection.publish()

    @contained
    def _on_worker(self, worker: Any, _result: Any, has_returned: bool) -> None:
        if not has_returned or self._worker is not None:
            return
        self._worker = EngineStep(self._steps, "vLLM execute_model")
        around_method(type(worker), "execute_model", self._before_model, self._after_model)
        around_method(type(worker), "sample_tokens", self._enter_call, self._after_sampling)
        self._samples_apart = hasattr(worker, "sample_tokens")
        parallel = worker.vllm_config.parallel_config
        rank = getattr(worker, "rank", None)
        if rank is not None:
            self._steps.connection.place.placement = (
                rank % parallel.world_size,
                parallel.world_size,
            )
        self._worker.join("worker", *_vllm_place(worker.vllm_config))

    @contained
    def _enter_call(self, *_: Any) -> None:
        thread = self._steps.thread
        self._outer_sources.append(thread.inside)
        thread.inside = max(thread.inside, Priority.SERVING)

    @contained
    def _before_model(self, _worker: Any, scheduled: Any = None, *_: Any) -> None:
        assert self._worker is not None
        self._worker.end(counts=self._is_step)  # No sampling has followed the last batch.
        # An empty batch only tells it which requests have finished.
        self._is_step = scheduled is not None and scheduled.total_num_scheduled_tokens > 0
        if self._is_step:
            self._worker.begin()
            self._worker.describe(_vllm_batch(scheduled))
        self._enter_call()

    @contained
    def _after_model(self, worker: Any, result: Any, has_returned: bool) -> None:
        if has_returned and result is None and self._samples_apart:
            self._steps.thread.inside = self._outer_sources.pop()
        else:
            self._after_sampling(worker, result, has_returned)

    @contained
    def _after_sampling(self, _worker: Any, _result: Any, has_returned: bool) -> None:
        assert self._worker is not None
        self._steps.thread.inside = self._outer_sources.pop()
        is_step, self._is_step = self._is_step, False
        self._worker.end(counts=is_step and has_returned)

    @contained
    def _on_core(self, core: Any, _result: Any, has_returned: bool) -> None:
        # With one device the worker is in this process, and the scheduler is a part of its work.
        if not has_returned or self._worker is not None or self._scheduler is not None:
            return
        self._scheduler = EngineStep(self._steps, "vLLM scheduler")
        around_method(type(core.scheduler), "update_from_output", self._on_completed)
        service, group = _vllm_place(core.vllm_config)
        self._steps.connection.place.placement = (0, 1)
        self._scheduler.join("scheduler", service, f"{group}/scheduler")

    @contained
    def _before_schedule(self, *_: Any) -> None:
        self._has_completed = False
        if self._scheduler is not None:
            self._scheduler.begin()
        else:
            _native.begin_work()

    @contained
    def _on_completed(self, _scheduler: Any, scheduled: Any, *_: Any) -> None:
        """A step ends with the batch that it completes, which an earlier call may have begun."""
        if self._scheduler is not None and scheduled.total_num_scheduled_tokens > 0:
            self._has_completed = True
            self._scheduler.describe(_vllm_batch(scheduled))

    @contained
    def _after_schedule(self, _core: Any, _result: Any, has_returned: bool) -> None:
        if self._scheduler is not None:
            self._scheduler.end(counts=self._has_completed and has_returned)
        else:
            _native.end_work()


def _sglang_batch(batch: Any) -> Batch:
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
            self._step.describe(_sglang_batch(batch))

    @contained
    def _after_batch(self, _scheduler: Any, _result: Any, has_returned: bool) -> None:
        self._step.end(counts=self._is_step and has_returned)


@functools.lru_cache(maxsize=None)
def vllm_hooks(steps: Steps) -> Vllm:
    return Vllm(steps)
