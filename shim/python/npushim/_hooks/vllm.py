"""Attaches to vLLM: its workers, its scheduler, and the way in which a service ends."""

from __future__ import annotations

import functools
import re
import socket
import sys
from typing import Any

from npushim import _native
from npushim._hooks.engines import Batch, EngineStep, around_method
from npushim._recorder import describe_error
from npushim._safety import contained
from npushim._steps import Priority, Steps


def _batch_of(scheduled: Any) -> Batch:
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


def _place_of(config: Any) -> tuple[str, str]:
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
        self._has_failed = False
        self._start_arguments: tuple[Any, ...] = ()

    def hook_workers(self, module: Any) -> None:
        around_method(module.WorkerBase, "__init__", after=self._on_worker)

    def hook_worker_processes(self, module: Any) -> None:
        around_method(module.WorkerProc, "__init__", self._before_start, self._after_worker_start)

    def hook_scheduler(self, module: Any) -> None:
        core = module.EngineCore
        around_method(core, "__init__", self._before_start, self._on_core)
        around_method(module.EngineCoreProc, "_send_engine_dead", self._on_fatal_error)
        for name in ("step", "step_with_batch_queue"):
            around_method(core, name, self._before_schedule, self._after_schedule)

    def hook_client(self, module: Any) -> None:
        around_method(module.MPClient, "shutdown", self._on_shutdown)

    @contained
    def _on_shutdown(self, client: Any, *_: Any) -> None:
        """It kills the engines, by default at once. It does so too after one of them has failed."""
        if client.resources.engine_manager is not None and not client.resources.engine_dead:
            self._steps.connection.announce_stop(_place_of(client.vllm_config)[0])

    @contained
    def _on_fatal_error(self, core: Any) -> None:
        # A signal to the whole process group ends the workers under a step in progress.
        if not getattr(core, "shutdown_state", None):
            self._note_error()
        self._steps.connection.announce_stop(self._steps.connection.place.service)

    def _note_error(self) -> None:
        """vLLM catches it, and the process is often killed before it can exit."""
        error = sys.exc_info()[1]
        if isinstance(error, Exception):
            self._has_failed = True
            _native.note_error(describe_error(error))

    @contained
    def _before_start(self, _process: Any, *arguments: Any) -> None:
        self._start_arguments = arguments

    def _take_config(self) -> Any:
        arguments, self._start_arguments = self._start_arguments, ()
        return next((each for each in arguments if hasattr(each, "parallel_config")), None)

    @contained
    def _after_worker_start(self, process: Any, _result: Any, has_returned: bool) -> None:
        config = self._take_config()
        if has_returned or config is None:
            return
        if self._worker is None:
            self._join_as_worker(config, getattr(process, "rank", None))
        self._note_error()

    def _join_as_worker(self, config: Any, rank: int | None) -> None:
        self._worker = EngineStep(self._steps, "vLLM execute_model")
        if rank is not None:
            size = config.parallel_config.world_size
            self._steps.connection.place.placement = (rank % size, size)
        self._worker.join("worker", *_place_of(config))

    @contained
    def _on_worker(self, worker: Any, _result: Any, has_returned: bool) -> None:
        if not has_returned or self._worker is not None:
            return
        self._join_as_worker(worker.vllm_config, getattr(worker, "rank", None))
        around_method(type(worker), "execute_model", self._before_model, self._after_model)
        around_method(type(worker), "sample_tokens", self._enter_call, self._after_sampling)
        self._samples_apart = hasattr(worker, "sample_tokens")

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
            self._worker.describe(_batch_of(scheduled))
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
        if not has_returned:
            self._note_error()
        elif is_step and self._has_failed:
            self._has_failed = False
            _native.note_error("")

    @contained
    def _on_core(self, core: Any, _result: Any, has_returned: bool) -> None:
        config = self._take_config()
        # With one device the worker is in this process, and the scheduler is a part of its work.
        if config is not None and self._worker is None and self._scheduler is None:
            self._scheduler = EngineStep(self._steps, "vLLM scheduler")
            service, group = _place_of(config)
            self._steps.connection.place.placement = (0, 1)
            self._scheduler.join("scheduler", service, f"{group}/scheduler")
            if has_returned:
                around_method(type(core.scheduler), "update_from_output", self._on_completed)
        # An engine inside the job's own process may fail to start, and the job go on.
        if not has_returned and type(core).__name__.endswith("Proc"):
            self._on_fatal_error(core)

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
            self._scheduler.describe(_batch_of(scheduled))

    @contained
    def _after_schedule(self, _core: Any, _result: Any, has_returned: bool) -> None:
        if self._scheduler is not None:
            self._scheduler.end(counts=self._has_completed and has_returned)
        else:
            _native.end_work()


@functools.lru_cache(maxsize=None)
def vllm_hooks(steps: Steps) -> Vllm:
    return Vllm(steps)
