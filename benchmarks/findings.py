"""Measures the CPU time that keeping and listing findings costs the server, with no model."""

import asyncio
import gc
import os
import time
from pathlib import Path

import structlog
from harness import free_port, redis_command, running

from novelprobe.logs import configure_logs
from novelprobe.serving.findings import Findings
from novelprobe.serving.findings.filters import Filters
from novelprobe.settings import Settings
from novelprobe.verdicts.audit import Audit, Span
from novelprobe.verdicts.policy import Caller, Origin

NOVEL = Audit.of_prompt("model", {"watch": 0.1}, "watch", 0.5, cached=False)
FLAGGED = Audit.of_prompt("model", {"watch": 0.9}, "watch", 0.5, cached=False)
FLAGGED.spans = [Span(start=0, end=200, score=0.9, source="The Raven")]
ADMIN = Caller(name="root", admin=True)
# All are made within a minute, so each listing reads the whole store.
LISTINGS = {"request id": Filters(request_id="req_7"), "source": Filters(source="raven")}


async def measure(work):
    """The CPU seconds of the work, and those of its longest turn of the event loop."""
    task, longest = asyncio.create_task(work), 0
    started = last = time.process_time()
    while not task.done():
        await asyncio.sleep(0.001)
        now = time.process_time()
        longest, last = max(longest, now - last), now
    task.result()
    return last - started, longest


async def add(findings, audit, count):
    for number in range(count):
        origin = Origin(f"req_{number}", "/v1/chat/completions", f"user-{number % 100}")
        findings.add(audit, Caller(name="key", origin=origin), "A prompt", "An answer")
    async with findings.read(ADMIN):
        pass  # which waits for the writes


async def listing(findings, filters):
    async with findings.read(ADMIN) as reader:
        assert await reader.newest(filters, 100)


async def run(count, redis_url):
    findings = Findings(Settings(redis_url=redis_url, max_findings=count))
    print(f"{count:,} findings in {'Redis' if redis_url else 'memory'}")
    for name, audit, times in (("novel", NOVEL, 10_000), ("flagged", FLAGGED, count)):
        seconds, _ = await measure(add(findings, audit, times))
        print(f"  add a {name} answer: {seconds / times * 1e6:.0f} µs")
    for name, filters in LISTINGS.items():
        seconds, longest = await measure(listing(findings, filters))
        print(f"  list by {name}: {seconds * 1e3:.0f} ms, in turns of at most {longest * 1e3:.1f} ms")
    await findings.close()


def main():
    configure_logs()
    gc.freeze()  # as the server does
    with Path(os.devnull).open("w") as log:
        structlog.configure(logger_factory=structlog.WriteLoggerFactory(log))
        for count in (10_000, 100_000):
            asyncio.run(run(count, None))
            port = free_port()
            with running(redis_command(port)):
                time.sleep(1)
                asyncio.run(run(count, f"redis://127.0.0.1:{port}"))


if __name__ == "__main__":
    main()
