"""Steps that the browser tests share."""

import asyncio
import threading
from contextlib import aclosing, contextmanager
from unittest import mock

from support.servers import serve_in_thread

MARKUP = "<img src=x onerror=alert(1)>"


def serve_like(api, **settings):
    return serve_in_thread(**api.service.settings.model_dump(exclude_unset=True) | settings)


def run(page, prompt="Write"):
    page.get_by_label("Prompt", exact=True).fill(prompt)
    page.get_by_role("button", name="Run").click()


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


@contextmanager
def stalling(api, error=None):
    """Each generation hangs, or fails, after a few tokens. Yields an event that is set when one is ended."""
    engine, ended = api.service.auditor.engine, threading.Event()
    run_job = engine.run

    async def stalled(job):
        try:
            async with aclosing(run_job(job)) as events:
                for _ in range(8):
                    yield await anext(events)
            if error:
                raise error
            await asyncio.Future()
        finally:
            ended.set()

    with mock.patch.object(engine, "run", stalled):
        yield ended
