"""How a job's events cross from an engine's thread to the event loop that waits for them."""

import asyncio
from collections.abc import AsyncIterator
from typing import TypeAlias

from novelprobe.engines.protocol import Event

Letter: TypeAlias = Event | Exception | None  # None follows the last event
Mailbox: TypeAlias = asyncio.Queue[Letter]


async def read_mail(mailbox: Mailbox) -> AsyncIterator[Event]:
    while (letter := await mailbox.get()) is not None:
        if isinstance(letter, Exception):
            raise letter
        yield letter
