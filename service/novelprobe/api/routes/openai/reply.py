"""Runs a request's choices side by side, and sends them whole or as server-sent events."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from novelprobe.api.errors import report
from novelprobe.api.routes.openai.choice_formats import ChoiceFormat, Json
from novelprobe.api.routes.openai.moderation_results import ChatModeration
from novelprobe.api.routes.openai.requests import ChatRequest, GenerationRequest
from novelprobe.api.service import Service
from novelprobe.serving.generation import (
    Finished,
    GenerationInput,
    Released,
    Started,
    Update,
    WrittenToken,
    generate,
)
from novelprobe.verdicts.audit import gravest
from novelprobe.verdicts.policy import Caller

STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Reply(Response):
    """Does its work while it is being sent, so that a client's leaving unwinds all of it."""

    def __init__(
        self,
        service: Service,
        body: GenerationRequest,
        choice_inputs: list[GenerationInput],
        caller: Caller,
        choice_format: ChoiceFormat,
    ) -> None:
        super().__init__()
        self._service, self._body, self._choice_inputs, self._format = (
            service,
            body,
            choice_inputs,
            choice_format,
        )
        self._caller = body.audit.applied_to(caller)
        self._started: dict[int, Started] = {}
        self._finished: dict[int, Finished] = {}
        self._envelope = {
            "id": f"{choice_format.id_prefix}-{secrets.token_hex(12)}",
            "object": choice_format.chunk_object if body.stream else choice_format.whole_object,
            "created": int(time.time()),
            "model": service.auditor.engine.model.id,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._service.admission.reserve(len(self._choice_inputs)):
            async with aclosing(self._updates()) as updates:
                if self._body.stream:
                    # Until the first verdict, a failure can still be an HTTP status.
                    events = self._events(await anext(updates), updates)
                    stream = StreamingResponse(events, headers=STREAM_HEADERS, media_type="text/event-stream")
                    await stream.stream_response(send)
                else:
                    await JSONResponse(await self._whole(updates))(scope, receive, send)

    async def _updates(self) -> AsyncGenerator[tuple[int, Update], None]:
        merged: asyncio.Queue[tuple[int, Update] | Exception] = asyncio.Queue()

        async def forward(index: int, choice_input: GenerationInput) -> None:
            try:
                async with aclosing(generate(self._service.auditor, choice_input, self._caller)) as updates:
                    async for update in updates:
                        merged.put_nowait((index, update))
            except Exception as error:
                merged.put_nowait(error)

        tasks = [
            asyncio.create_task(forward(index, choice_input))
            for index, choice_input in enumerate(self._choice_inputs)
        ]
        try:
            while len(self._finished) < len(tasks):
                if isinstance(item := await merged.get(), Exception):
                    raise item
                index, update = item
                if isinstance(update, Started):
                    self._started[index] = update
                elif isinstance(update, Finished):
                    self._finished[index] = update
                yield item
        finally:
            for task in tasks:
                task.cancel()

    async def _whole(self, updates: AsyncGenerator[tuple[int, Update], None]) -> Json:
        released: list[list[Released]] = [[] for _ in self._choice_inputs]
        async for index, update in updates:
            if isinstance(update, Released):
                released[index].append(update)
        choices = [
            {
                "index": index,
                **self._format.whole("".join(part.text for part in parts)),
                "logprobs": self._logprobs([token for part in parts for token in part.tokens]),
                "finish_reason": self._finished[index].reason,
                "audit": self._finished[index].audit.model_dump(),
            }
            for index, parts in enumerate(released)
        ]
        audit = gravest(self._finished[index].audit for index in range(len(choices)))
        whole = self._envelope | {"choices": choices, "usage": self._usage(), "audit": audit.model_dump()}
        return whole | self._moderation()

    async def _events(
        self, first: tuple[int, Update], rest: AsyncGenerator[tuple[int, Update], None]
    ) -> AsyncGenerator[str, None]:
        yield _event(self._chunk(*first))
        try:
            async for index, update in rest:
                yield _event(self._chunk(index, update))
        except Exception as error:
            yield _event(report(error, self._service.auditor.metrics).model_dump())
        else:
            if self._body.stream_options.include_usage:
                yield _event(self._envelope | {"choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    def _chunk(self, index: int, update: Update) -> Json:
        choice: Json = {"index": index, "logprobs": None, "finish_reason": None}
        if isinstance(update, Released):
            choice |= self._format.delta(update.text) | {"logprobs": self._logprobs(update.tokens)}
            if update.spans is not None:
                choice["spans"] = [span.model_dump() for span in update.spans]
            return self._envelope | {"choices": [choice]}
        audit = update.audit.model_dump()
        if isinstance(update, Started):
            choice |= self._format.opening
            # The SDK's helper keeps the first chunk's fields, where `novel` would read as the last word.
            if update.is_provisional and audit["verdict"] == "novel":
                audit["verdict"] = "pending"
        else:
            choice |= self._format.closing(audit) | {"finish_reason": update.reason}
        return self._envelope | {"choices": [choice], "audit": audit} | self._moderation()

    def _moderation(self) -> Json:
        """Sent once, when the last choice has finished, if it was asked for."""
        is_wanted = isinstance(self._body, ChatRequest) and self._body.moderation
        if not is_wanted or len(self._finished) < len(self._choice_inputs):
            return {}
        finals = [self._finished[index].audit for index in range(len(self._choice_inputs))]
        return {"moderation": ChatModeration.of(self._started[0].audit, finals).model_dump()}

    def _logprobs(self, tokens: list[WrittenToken]) -> Json | None:
        if self._choice_inputs[0].top_logprobs is None:
            return None
        return self._format.logprobs(tokens, self._service.auditor.engine.model.tokenizer)

    def _usage(self) -> Json:
        prompt = sum(len(choice_input.tokens) for choice_input in self._choice_inputs[:: self._body.n])
        completion = sum(each.completion_tokens for each in self._finished.values())
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _event(payload: Json) -> str:
    return f"data: {json.dumps(payload, separators=(',', ':'))}\n\n"
