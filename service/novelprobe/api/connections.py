"""Drops connections whose client has stalled. uvicorn times only those that are idle after an answer."""

import time
from collections.abc import Iterable
from typing import Any


class StallWatch:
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
