"""The bounds on a connection that uvicorn lacks: the size of its headers, and the time that it may stall."""

import time
from collections.abc import Iterable
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 << 10


class BoundedProtocol(HttpToolsProtocol):
    """httptools would keep a header of any size in memory, before any key is checked."""

    _header_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        while data and not self.transport.is_closing():
            room = MAX_HEADER_BYTES - self._header_bytes
            piece, data = data[:room], data[room:]
            self._header_bytes += len(piece)
            super().data_received(piece)
            if self._header_bytes == MAX_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The request's headers are longer than {MAX_HEADER_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)


class StallWatch:
    """uvicorn times only the connections that are idle after an answer."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._stalls: dict[object, tuple[object, float]] = {}

    def sweep(self, connections: Iterable[Any]) -> None:
        """`connections` are uvicorn's HTTP protocols."""
        now, before, self._stalls = time.monotonic(), self._stalls, {}
        for connection in connections:
            request, unsent = connection.cycle, connection.transport.get_write_buffer_size()
            if request and not request.response_complete and not unsent:
                continue  # it is the server's turn
            # Part of a header is no progress, so a client cannot stay by trickling one.
            state, since = before.get(connection, (None, now))
            if state != (request, unsent):
                since = now
            self._stalls[connection] = (request, unsent), since
            if now - since > self._seconds:
                connection.transport.abort()
