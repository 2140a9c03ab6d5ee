"""Ends blocked requests before their first token, and sends readings on to the front end."""

from collections import Counter
from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.request import RequestStatus

from novelprobe.engines.vllm import wire
from novelprobe.engines.vllm.fairness import FairScheduler
from novelprobe.engines.vllm.grammars import BACKEND, Backend
from novelprobe.model.readers import Gate


class GatingScheduler(FairScheduler):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unreported: Counter[str] = Counter()
        self.structured_output_manager.backends[BACKEND] = Backend(self.vllm_config.model_config)

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        readings, work = model_runner_output.pooler_output or ({}, {})
        model_runner_output.pooler_output = None
        self._unreported.update(work)
        scheduled = (self.requests.get(request_id) for request_id in scheduler_output.num_scheduled_tokens)
        requests = {each.request_id: each for each in scheduled if each and not each.is_finished()}

        ended = []
        for request_id, request in requests.items():
            # A chunk of a long prompt has no output of its own, so its readings wait for the next.
            vars(request).setdefault(wire.KEY, []).extend(readings.get(request_id, ()))
            if _must_end(request, readings.get(request_id, [])):
                ended.append(request)
        if ended:
            self.finish_requests([each.request_id for each in ended], RequestStatus.FINISHED_ABORTED)

        by_client = super().update_from_output(scheduler_output, model_runner_output)
        for request in ended:
            output = EngineCoreOutput(request.request_id, [], finish_reason=FinishReason.ABORT)
            by_client.setdefault(request.client_index, EngineCoreOutputs()).outputs.append(output)
        for output in (output for outputs in by_client.values() for output in outputs.outputs):
            if request := requests.get(output.request_id):
                work, self._unreported = dict[str, float](self._unreported), Counter()
                output.kv_transfer_params = wire.Report(
                    job=_plan(request)["job"], readings=vars(request).pop(wire.KEY, []), work=work
                )
        return by_client


class AsyncGatingScheduler(GatingScheduler, AsyncScheduler):
    pass


def _plan(request: Any) -> wire.Plan:
    plan: wire.Plan = request.sampling_params.extra_args[wire.KEY]
    return plan


def _must_end(request: Any, readings: list[wire.Reading]) -> bool:
    if any(isinstance(packed, str) for _, _, packed in readings):
        return True
    # A preempted request passes its last prompt token again, and keeps its first verdict.
    if request.num_output_tokens or not (settings := _plan(request)["gate"]):
        return False
    gate = Gate(*settings)
    return any(key == gate.reader and gate.stops({key: wire.unpack(packed)}) for _, key, packed in readings)
