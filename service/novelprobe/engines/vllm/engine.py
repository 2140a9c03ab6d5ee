"""The Engine protocol over vLLM's AsyncLLM, which runs on an event loop of its own."""

import asyncio
import os
import secrets
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import structlog
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.loggers import StatLoggerBase

from novelprobe.engines.grammar import matcher_for
from novelprobe.engines.protocol import (
    MIN_TEMPERATURE,
    EngineStats,
    Event,
    Job,
    Output,
    OutputQueue,
    Sampling,
    read_outputs,
)
from novelprobe.engines.vllm import wire
from novelprobe.engines.vllm.config import build_config
from novelprobe.engines.vllm.events import OutputProcessor
from novelprobe.engines.vllm.grammars import CheckedParams
from novelprobe.errors import EngineDeadError, RequestFailedError
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import Reader
from novelprobe.probes.probe import Probe

log = structlog.get_logger()


class QueueWatcher(StatLoggerBase):
    """vLLM makes one for each data-parallel core."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self.latest: Any = None

    def record(self, scheduler_stats: Any, *_: Any, **__: Any) -> None:
        self.latest = scheduler_stats or self.latest

    def log_engine_initialized(self) -> None:
        pass


class VllmEngine:
    name = "vllm"
    gives_moments = False  # vLLM does not hand over whole distributions

    def __init__(
        self,
        model: HostedModel,
        arguments: Mapping[str, Any],
        layers: Sequence[int],
        readers: Sequence[Reader],
    ) -> None:
        # A forked worker would inherit ONNX Runtime's threads and the listening socket.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        config = build_config(model, arguments, layers, readers)
        self.model, self.layers = model, frozenset(config.additional_config[wire.KEY])
        self.dtype = str(config.model_config.dtype).removeprefix("torch.")
        self._stats = EngineStats()
        self._watchers: list[QueueWatcher] = []
        self._processors: dict[str, OutputProcessor] = {}
        self._sent_readers: dict[str, asyncio.Future[Any]] = {}
        try:
            self._llm = AsyncLLM.from_vllm_config(config, stat_loggers=[self._new_watcher])
        except RuntimeError as error:
            raise EngineDeadError(f"vLLM did not start; its log above has the cause. {error}") from error
        # vLLM samples a token even after a prompt that is only read, and needs room for it.
        self.context_length: int = config.model_config.max_model_len - 1
        self._intercept_reports()
        self._loop = asyncio.new_event_loop()
        for reader in readers:
            loaded = self._loop.create_future()
            loaded.set_result(None)
            self._remember(reader, loaded)
        threading.Thread(target=self._loop.run_forever, name="engine", daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._llm.errored

    def stats(self) -> EngineStats:
        queues = [watcher.latest for watcher in self._watchers if watcher.latest]
        running = min(sum(each.num_running_reqs for each in queues), len(self._processors))
        usage = max((each.kv_cache_usage for each in queues), default=0.0) if self._processors else 0.0
        return replace(
            self._stats, running=running, waiting=len(self._processors) - running, kv_cache_usage=usage
        )

    async def run(self, job: Job) -> AsyncGenerator[Event]:
        job.check_fits(self.context_length)
        await matcher_for(job, self.model)  # here its fault is an InputError, and is not logged
        output_queue: OutputQueue = asyncio.Queue()
        callers_loop = asyncio.get_running_loop()

        def post(item: Output) -> None:
            if not callers_loop.is_closed():
                callers_loop.call_soon_threadsafe(output_queue.put_nowait, item)

        task = asyncio.run_coroutine_threadsafe(self._serve(job, post), self._loop)
        try:
            async for event in read_outputs(output_queue):
                yield event
        finally:
            task.cancel()

    def close(self) -> None:
        self._llm.shutdown()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _serve(self, job: Job, post: Callable[[Output], None]) -> None:
        name = secrets.token_hex(12)
        processor = self._processors[name] = OutputProcessor(job)
        prompt = {"prompt_token_ids": [*job.prompt, *job.forced_answer], "cache_salt": job.scope or None}
        try:
            for reader in filter(None, (*job.prompt_readers, job.token_reader)):
                await self._send_reader(reader)
            async with aclosing(self._llm.generate(prompt, self._parameters(job, name), name)) as outputs:
                async for output in outputs:
                    for event in processor.events(output):
                        post(event)
            post(None)
        except RequestFailedError as error:
            post(error)
        except Exception:
            log.exception("vLLM failed on a request")
            post(RequestFailedError() if self.alive else EngineDeadError("The engine has stopped."))
        finally:
            del self._processors[name]

    async def _send_reader(self, reader: Reader) -> None:
        if not set(reader.layers) <= self.layers:
            raise RequestFailedError(
                f"The {reader.name} probe reads layers that the engine does not capture."
            )
        sent = self._sent_readers.get(key := wire.key_of(reader))
        if not sent or (sent.done() and sent.exception()):
            call = self._llm.collective_rpc("add_reader", args=(key, wire.describe(reader)))
            self._remember(reader, asyncio.create_task(call))
        await asyncio.shield(self._sent_readers[key])

    def _remember(self, reader: Reader, sending: asyncio.Future[Any]) -> None:
        self._sent_readers[key := wire.key_of(reader)] = sending
        if isinstance(reader, Probe):  # which a reload may replace
            weakref.finalize(reader, self._loop.call_soon_threadsafe, self._forget, key)

    def _forget(self, key: str) -> None:
        if self._sent_readers.pop(key, None) and self.alive:
            self._removal = asyncio.create_task(self._llm.collective_rpc("remove_reader", args=(key,)))

    def _parameters(self, job: Job, name: str) -> Any:
        keys = {reader.name: wire.key_of(reader) for reader in job.prompt_readers}
        plan = wire.Plan(
            job=name,
            last_prompt_position=len(job.prompt) - 1,
            prompt_readers=list(keys.values()),
            token_reader=wire.key_of(job.token_reader) if job.token_reader else None,
            forced=bool(job.forced_answer),
            pooled=job.pooled,
            gate=(keys[job.gate.reader], job.gate.threshold, job.gate.below) if job.gate else None,
        )
        sampling = job.sampling or Sampling(max_tokens=1)
        scored = bool(job.forced_answer) and job.top_logprobs is not None
        return CheckedParams(
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature if sampling.temperature >= MIN_TEMPERATURE else 0,
            top_p=max(sampling.top_p, 1e-9),
            top_k=max(0, min(sampling.top_k, self.model.vocab_size)),
            min_p=sampling.min_p,
            seed=sampling.seed,
            repetition_penalty=sampling.repetition_penalty,
            presence_penalty=sampling.presence_penalty,
            frequency_penalty=sampling.frequency_penalty,
            logit_bias=dict(sampling.logit_bias) or None,
            structured_outputs=StructuredOutputsParams(grammar=sampling.grammar)
            if sampling.grammar
            else None,
            stop_token_ids=list(self.model.end_tokens),
            logprobs=job.top_logprobs if job.sampling else None,
            prompt_logprobs=job.top_logprobs if scored else None,
            # The prefix cache gives no states. Only the first scored position can limit how far it is read.
            prompt_logprob_start=len(job.prompt) - 1 if scored else None,
            skip_reading_prefix_cache=job.pooled or (bool(job.forced_answer) and not scored),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            extra_args={wire.KEY: plan},
        )

    def _new_watcher(self, *_: Any, **__: Any) -> QueueWatcher:
        self._watchers.append(QueueWatcher())
        return self._watchers[-1]

    def _intercept_reports(self) -> None:
        """Takes reports off the outputs before vLLM merges those, which would keep only the newest."""
        process = self._llm.output_processor.process_outputs

        def take_reports(outputs: list[Any], *arguments: Any, **options: Any) -> Any:
            for output in outputs:
                report: wire.Report | None = output.kv_transfer_params
                if report:
                    for name, amount in report["work"].items():
                        vars(self._stats)[name] += amount
                    if processor := self._processors.get(report["job"]):
                        processor.note(report["readings"])
            return process(outputs, *arguments, **options)

        self._llm.output_processor.process_outputs = take_reports


start = VllmEngine
