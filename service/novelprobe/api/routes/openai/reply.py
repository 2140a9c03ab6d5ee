"""Runs a request's choices side by side, and sends them whole or as server-sent events."""

import asyncio
import json
import secrets
import string
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Protocol

from fastapi import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from novelprobe.api.errors import ErrorBody
from novelprobe.api.exchange import exchange_of
from novelprobe.api.headers import verdict_headers
from novelprobe.api.routes.openai.requests import GenerationRequest
from novelprobe.api.service import caller_of, service_of
from novelprobe.serving.answer import Finished, Released
from novelprobe.serving.auditor import Auditor
from novelprobe.serving.generation import GenerationInput, Started, Update, generate
from novelprobe.verdicts.audit import gravest
from novelprobe.verdicts.policy import Caller

type Json = dict[str, Any]
type Generate = Callable[[Auditor, GenerationInput, Caller], AsyncGenerator[Update]]

STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
MAY_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


@dataclass
class Choice:
    """One answer, as far as it has come."""

    index: int
    input: GenerationInput
    started: Started = field(init=False)
    released: list[Released] = field(default_factory=list)
    finished: Finished = field(init=False)
    is_finished: bool = False

    def add(self, update: Update) -> None:
        if isinstance(update, Started):
            self.started = update
        elif isinstance(update, Released):
            self.released.append(update)
        else:
            self.finished, self.is_finished = update, True


class Writer(Protocol):
    """A wire format, for one request."""

    choices: list[Choice]

    def events(self, choice: Choice, update: Update) -> Iterable[str]: ...

    def last_events(self) -> Iterable[str]: ...

    def error_events(self, error: ErrorBody) -> Iterable[str]: ...

    def whole(self) -> Json: ...


class Reply(Response):
    """Does its work while it is being sent, so that a client's leaving unwinds all of it."""

    def __init__(
        self, request: Request, body: GenerationRequest, writer: Writer, generate: Generate = generate
    ) -> None:
        super().__init__()
        self._service, self._caller = service_of(request), body.applied_to(caller_of(request))
        self._exchange = exchange_of(request)
        self._is_stream, self._writer, self._generate = body.stream, writer, generate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        choices = self._writer.choices
        with self._service.admission.widen(self._caller.scope, len(choices)):
            async with aclosing(self._updates()) as updates:
                if self._is_stream:
                    # Until the first verdict, a failure can still be an HTTP status.
                    events = self._events(await anext(updates), updates)
                    stream = StreamingResponse(events, headers=STREAM_HEADERS, media_type="text/event-stream")
                    self._exchange.error_events = self._writer.error_events
                    await stream.stream_response(send)
                else:
                    async for _ in updates:
                        pass
                    headers = verdict_headers(gravest(choice.finished.audit for choice in choices))
                    await JSONResponse(self._writer.whole(), headers=headers)(scope, receive, send)

    async def _updates(self) -> AsyncGenerator[tuple[Choice, Update]]:
        merged: asyncio.Queue[tuple[Choice, Update] | Exception] = asyncio.Queue()

        async def forward(choice: Choice) -> None:
            try:
                async with aclosing(
                    self._generate(self._service.auditor, choice.input, self._caller)
                ) as updates:
                    async for update in updates:
                        merged.put_nowait((choice, update))
            except Exception as error:
                merged.put_nowait(error)

        choices = self._writer.choices
        tasks = [asyncio.create_task(forward(choice)) for choice in choices]
        try:
            while not all(choice.is_finished for choice in choices):
                if isinstance(item := await merged.get(), Exception):
                    raise item
                item[0].add(item[1])
                yield item
        finally:
            for task in tasks:
                task.cancel()

    async def _events(
        self, first: tuple[Choice, Update], rest: AsyncGenerator[tuple[Choice, Update]]
    ) -> AsyncGenerator[str]:
        yield "".join(self._writer.events(*first))
        async for choice, update in rest:
            if events := "".join(self._writer.events(choice, update)):
                yield events
        await self._exchange.quota.aclose()  # a client stops reading at the last event
        yield "".join(self._writer.last_events())


def event(payload: Json) -> str:
    return f"data: {json.dumps(payload, separators=(',', ':'))}\n\n"


def opening_audit(started: Started) -> Json:
    """SDKs keep a stream's first fields, where `novel` would read as the last word."""
    is_pending = started.is_provisional and started.audit.verdict == "novel"
    return started.audit.model_dump() | ({"verdict": "pending"} if is_pending else {})


def new_call_id() -> str:
    """Mistral's templates accept only nine letters or digits when the call comes back."""
    return "".join(secrets.choice(string.ascii_letters) for _ in range(9))
