"""One request's traffic. Starlette's BaseHTTPMiddleware would hide the client's leaving."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from typing import cast

from fastapi import Request
from starlette.types import Message, Receive, Send

from novelprobe.api.errors import ErrorBody, TooLargeError


class Exchange:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.request_id = f"req_{secrets.token_hex(12)}"
        self.status: int | None = None
        self.has_body = self.answered = self.client_left = False
        # Given back before the answer's last bytes, because the client's next request may follow at once.
        self.quota = AsyncExitStack()
        # How a stream that has begun tells of an error.
        self.error_events: Callable[[ErrorBody], Iterable[str]] | None = None
        self._body: bytes | None = None

    async def read_body(self, declared_size: int, limit: int) -> int:
        body = bytearray()
        more = True
        while more and max(declared_size, len(body)) <= limit:
            message = await self._receive()
            self.client_left = message["type"] == "http.disconnect"
            body += message.get("body", b"")
            more = message.get("more_body", False)
        if max(declared_size, len(body)) > limit:
            raise TooLargeError(
                f"The body has {max(declared_size, len(body))} bytes or more; the limit is {limit}."
            )
        self._body, self.has_body = bytes(body), True
        return len(body)

    async def listen(self, deadline: asyncio.Timeout) -> None:
        """Ends the request as soon as the client leaves."""
        await self._receive()
        if not (self.answered or deadline.expired()):
            self.client_left = True
            deadline.reschedule(0)

    async def receive(self) -> Message:
        if self._body is None:
            await asyncio.Future()
        body, self._body = self._body, None
        return {"type": "http.request", "body": body}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"x-request-id", self.request_id.encode())]
            await self._send(message)  # it waits if the client reads nothing, and may be cancelled
            self.status = message["status"]
            return
        if not message.get("more_body"):
            self.answered = True
            await self.quota.aclose()
        await self._send(message)


def exchange_of(request: Request) -> Exchange:
    return cast(Exchange, request.scope["exchange"])
