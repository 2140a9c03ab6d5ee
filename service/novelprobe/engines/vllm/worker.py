"""Reads hidden states inside vLLM's worker, from auxiliary outputs: hooks would force eager mode."""

import time
from collections import defaultdict
from typing import Any

import numpy as np
import structlog
import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.platforms import current_platform
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.outputs import AsyncModelRunnerOutput

from novelprobe.engines.pooling import Pool
from novelprobe.engines.reading import PendingRead
from novelprobe.engines.vllm import wire
from novelprobe.engines.vllm.grammars import LateMask
from novelprobe.model.readers import PooledStates, Reader
from novelprobe.probes.probe import Probe

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as PlatformWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as PlatformWorker

log = structlog.get_logger()

type Place = tuple[str, int]  # a request, and a position in it
type Gathered = dict[str, tuple[list[Place], PendingRead]]  # each reader's share of a step


class AuditedWorker(PlatformWorker):
    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        self._readers: dict[str, Reader] = {}
        self._plans: dict[str, wire.Plan] = {}
        self._pools: dict[str, Pool] = {}
        # The last state is the model's own output; the auxiliary one of that index precedes the final norm.
        *self._inner_layers, self._last_layer = self.vllm_config.additional_config[wire.KEY]
        if self._inner_layers:
            self.model_runner.get_model().set_aux_hidden_state_layers(tuple(self._inner_layers))
            self.model_runner.use_aux_hidden_state_outputs = True
        LateMask(self.model_runner)
        # vLLM measures free memory next, and gives nearly all of it to the KV cache.
        for key, description in self.vllm_config.additional_config.readers.items():
            self.add_reader(key, description)

    def add_reader(self, key: str, description: wire.Description) -> None:
        if get_tensor_model_parallel_rank():
            return
        reader = wire.rebuild(description)
        if isinstance(reader, Probe):
            # A probe takes its memory at its first run, so this is one of a full batch.
            shape = (
                self.scheduler_config.max_num_seqs,
                len(reader.layers),
                self.model_config.get_hidden_size(),
            )
            PendingRead(reader, torch.zeros(shape, dtype=torch.float32, device=self.device)).results()
        self._readers[key] = reader

    def remove_reader(self, key: str) -> None:
        self._readers.pop(key, None)

    def execute_model(self, scheduler_output: Any) -> Any:
        for request_id in scheduler_output.finished_req_ids:
            self._plans.pop(request_id, None)
            self._pools.pop(request_id, None)
        for request in scheduler_output.scheduled_new_reqs:
            if plan := (request.sampling_params.extra_args or {}).get(wire.KEY):
                self._plans[request.req_id] = plan
        return super().execute_model(scheduler_output)

    @torch.inference_mode()
    def sample_tokens(self, grammar_output: Any) -> Any:
        step = self.model_runner.execute_model_state
        # Every tensor-parallel rank holds the same states, and only the first one's output is used.
        if step is None or not self._plans or get_tensor_model_parallel_rank():
            return super().sample_tokens(grammar_output)
        batch = step.input_batch
        prefilled = int(batch.num_scheduled_tokens[batch.is_prefilling_np].sum())
        work: wire.Work = {"prefilled_tokens": prefilled, "decoded_tokens": int(batch.num_tokens) - prefilled}
        try:
            gathered = self._gather(step)
        except Exception:
            log.exception("Gathering hidden states failed; this step's requests get no verdict")
            gathered = {}
        return OutputWithReadings(super().sample_tokens(grammar_output), gathered, work)

    def _gather(self, step: Any) -> Gathered:
        batch = step.input_batch
        starts = np.where(
            batch.is_prefilling_np, batch.num_computed_prefill_tokens_np, batch.num_computed_tokens_np
        )
        chunks = zip(
            starts.tolist(),
            batch.num_scheduled_tokens.tolist(),
            batch.query_start_loc_np.tolist(),
            strict=False,
        )
        layers = dict(zip(self._inner_layers, step.aux_hidden_states or [], strict=True))
        layers[self._last_layer] = step.hidden_states
        rows: defaultdict[str, dict[Place, int]] = defaultdict(dict)
        for request_id, (start, count, first_row) in zip(batch.req_ids, chunks, strict=False):
            plan = self._plans[request_id]
            if plan["pooled"]:
                pool = Pool(
                    map(self._readers.__getitem__, plan["prompt_readers"]), plan["last_prompt_position"] + 1
                )
                self._pools.setdefault(request_id, pool).add(
                    layers, slice(first_row, first_row + count), start
                )
            for key, position in _wanted(plan, range(start, start + count)):
                rows[key][request_id, position] = first_row + position - start

        gathered: Gathered = {}
        for key, places in rows.items():
            if isinstance(reader := self._readers[key], PooledStates):
                states = torch.stack([self._pools[request].means[reader] for request, _ in places])
            else:
                index = async_tensor_h2d(list(places.values()), self.device, torch.long)
                states = torch.stack([layers[layer][index] for layer in reader.layers], dim=1).float()
            gathered[key] = (list(places), PendingRead(reader, states))
        return gathered


def _wanted(plan: wire.Plan, positions: range) -> list[tuple[str, int]]:
    first = plan["last_prompt_position"]
    wanted = [(key, first) for key in plan["prompt_readers"] if first in positions]
    if key := plan["token_reader"]:
        # A sampled answer is read as it is written, and not again when it is recomputed after preemption.
        candidates = positions if plan["forced"] else positions[-1:]
        wanted += [(key, position) for position in candidates if position >= first]
    return wanted


class OutputWithReadings(AsyncModelRunnerOutput):
    """vLLM asks for this only once it has launched the next step."""

    def __init__(self, output: Any, gathered: Gathered, work: wire.Work) -> None:
        self._output, self._gathered, self._work = output, gathered, work

    def get_kv_connector_output(self) -> Any:
        return self._output.get_kv_connector_output()

    def get_output(self) -> Any:
        output = self._output.get_output()
        started = time.perf_counter()
        readings: defaultdict[str, list[wire.Reading]] = defaultdict(list)
        for key, (places, pending) in self._gathered.items():
            for (request_id, position), result in zip(places, pending.results(), strict=True):
                readings[request_id].append((position, key, wire.pack(result)))
        self._work["reader_seconds"] = time.perf_counter() - started
        output.pooler_output = (dict(readings), self._work)  # a field that generation leaves unused
        return output
