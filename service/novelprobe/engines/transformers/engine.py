"""An async front end over one thread that schedules, runs and postprocesses."""

import asyncio
import queue
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import structlog
import torch

from novelprobe.engines.grammar import matcher_for
from novelprobe.engines.protocol import EngineStats, Event, Job, Output, OutputQueue, read_outputs
from novelprobe.engines.transformers.cpu.threads import Threads
from novelprobe.engines.transformers.loading import EngineOptions, LoadedModel, load_model, read_options
from novelprobe.engines.transformers.postprocess import postprocess
from novelprobe.engines.transformers.sequence import Chunk, Sequence
from novelprobe.errors import EngineDeadError, RequestFailedError
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import Reader

log = structlog.get_logger()


class TransformersEngine:
    name = "transformers"
    gives_moments = True

    def __init__(self, model: HostedModel, options: EngineOptions, readers: Iterable[Reader]) -> None:
        self.model, self.layers = model, frozenset(model.all_layers)
        self.alive = True
        self._stats = EngineStats()
        self._arrivals: queue.SimpleQueue[Sequence | None] = queue.SimpleQueue()
        self._listeners: dict[Sequence, tuple[asyncio.AbstractEventLoop, OutputQueue]] = {}
        loading: Future[LoadedModel] = Future()
        self._thread = threading.Thread(
            target=self._work, args=(options, readers, loading), name="engine", daemon=True
        )
        self._thread.start()
        self.dtype, self.context_length = loading.result().dtype, loading.result().context_length

    def stats(self) -> EngineStats:
        scheduler = self._scheduler
        running = sum(bool(each.slots) for each in scheduler.running)
        return replace(
            self._stats,
            waiting=max(len(self._listeners) - running, 0),
            running=running,
            kv_cache_usage=1 - scheduler.tree.available / scheduler.tree.capacity,
        )

    async def run(self, job: Job) -> AsyncGenerator[Event]:
        job.check_fits(self.context_length)
        if max(job.prompt + job.forced_answer) >= self.model.vocab_size:  # on a GPU, it would end the engine
            raise RequestFailedError()
        sequence = Sequence(job, await matcher_for(job, self.model))
        output_queue: OutputQueue = asyncio.Queue()
        # Listening comes before the check, so a dying engine either sees this job or is seen by it.
        self._listeners[sequence] = (asyncio.get_running_loop(), output_queue)
        try:
            if not self.alive:
                raise EngineDeadError("The engine has stopped.")
            self._arrivals.put(sequence)
            async for event in read_outputs(output_queue):
                yield event
        finally:
            sequence.finished = True
            del self._listeners[sequence]

    def close(self) -> None:
        self._arrivals.put(None)
        self._thread.join()
        # Another engine may follow in this process, and sizes its cache by the memory that is free.
        vars(self).pop("_runner", None)
        torch.cuda.empty_cache()

    def _work(self, options: EngineOptions, readers: Iterable[Reader], loading: Future[LoadedModel]) -> None:
        threads = Threads()
        # Loading here too keeps OpenMP to one pool of threads: with two, each sleeps between operations.
        try:
            loaded = load_model(self.model, options, readers)
        except Exception as error:
            loading.set_exception(error)
            return
        self._runner, self._scheduler = loaded.runner, loaded.scheduler
        loading.set_result(loaded)
        try:
            with torch.inference_mode():
                while self._receive():
                    threads.adapt()
                    if chunks := self._scheduler.schedule():
                        self._step(chunks)
        except Exception:
            log.exception("The engine loop died")
        finally:
            self.alive = False
            threads.restore()
            stranded = list(self._listeners)
            for sequence in stranded:
                sequence.finish(EngineDeadError("The engine has stopped."))
            self._deliver(stranded)

    def _receive(self) -> bool:
        scheduler = self._scheduler
        while not self._arrivals.empty() or not (scheduler.running or scheduler.waiting):
            if (sequence := self._arrivals.get()) is None:
                return False
            scheduler.waiting.append(sequence)
        return True

    def _step(self, chunks: list[Chunk]) -> None:
        sequences = [chunk.sequence for chunk in chunks]
        try:
            output = self._runner.forward(chunks)
        except Exception:
            self._isolate_failure(sequences)
        else:
            self._stats.steps += 1
            postprocess(chunks, output, self.model.end_tokens, self._stats)
            for chunk in chunks:
                if chunk.sequence.sampler and chunk.start >= len(chunk.sequence.job.prompt):
                    self._stats.decoded_tokens += min(chunk.end, chunk.sequence.next_read) - chunk.start
                else:
                    self._stats.prefilled_tokens += chunk.size
        self._deliver(sequences)

    def _isolate_failure(self, suspects: list[Sequence]) -> None:
        """Fails a sequence only once it has failed alone."""
        self._scheduler.forget_cache()
        if len(suspects) == 1:
            log.exception("The model failed on a request")
            suspects[0].finish(RequestFailedError())
            return
        scheduler, everyone = self._scheduler, self._scheduler.waiting
        for suspect in suspects:
            scheduler.waiting, goal = [suspect], suspect.next_read + 1
            while suspect.next_read < goal and (chunks := scheduler.schedule()):
                self._step(chunks)
            scheduler.forget_cache()
        scheduler.waiting = everyone

    def _deliver(self, sequences: list[Sequence]) -> None:
        by_loop: defaultdict[asyncio.AbstractEventLoop, list[tuple[OutputQueue, Output]]]
        by_loop = defaultdict(list)
        for sequence in sequences:
            if listener := self._listeners.get(sequence):
                loop, output_queue = listener
                by_loop[loop] += [(output_queue, item) for item in sequence.outputs]
            sequence.outputs.clear()
        for loop, items in by_loop.items():
            if not loop.is_closed():
                loop.call_soon_threadsafe(_post, items)


def start(
    model: HostedModel, arguments: Mapping[str, Any], _: object, readers: Iterable[Reader]
) -> TransformersEngine:
    """Every layer can be read."""
    return TransformersEngine(model, read_options(arguments), readers)


def _post(items: list[tuple[OutputQueue, Output]]) -> None:
    for output_queue, item in items:
        output_queue.put_nowait(item)
