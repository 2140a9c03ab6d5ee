"""Overloads a server on loopback while clients leave and Redis fails, then checks the books."""

import argparse
import asyncio
import json
import random
import signal
import statistics
import time
from collections import Counter
from pathlib import Path

import aiohttp
import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import (
    NOVELPROBE,
    Prompts,
    chat_body,
    free_port,
    load,
    redis_command,
    running,
    serving,
)
from novelprobe.settings import DEFAULT_MODEL

SEATS = 16
ANSWER_TOKENS = 8
KV_CACHE_BYTES = 1 << 29  # small enough to fill, so that eviction runs and memory can level off
GROWTH_ALLOWED = 1.03


class Clients:
    """Twice as many as there are seats. Each checks that an answer belongs to its own prompt."""

    def __init__(self, url, known, fresh):
        self.url, self.known, self.fresh = url, known, fresh
        self.seen = Counter()

    async def run(self, seed, deadline):
        chance = random.Random(seed)
        async with aiohttp.ClientSession(
            self.url, timeout=aiohttp.ClientTimeout(300), raise_for_status=True
        ) as session:
            while time.monotonic() < deadline:
                act = chance.choice(
                    [self.audit, self.audit_afresh, self.chat, self.leave_midway, self.leave_waiting]
                )
                try:
                    await act(session, chance.choice(list(self.known)))
                    self.seen["answered"] += 1
                except aiohttp.ClientResponseError as error:
                    self.seen[
                        "refused" if error.status == 503 and "Retry-After" in error.headers else "wrong"
                    ] += 1
                    await asyncio.sleep(chance.random())

    async def audit(self, session, prompt):
        async with session.post("/v1/audit", json={"prompt": prompt}) as response:
            self.seen["wrong"] += (
                abs((await response.json())["scores"]["verbatim"] - self.known[prompt]["score"]) > 1e-3
            )
        self.seen["prompt"] += 1

    async def audit_afresh(self, session, _):
        async with session.post("/v1/audit", json={"prompt": self.fresh.take(1)[0]}):
            self.seen["prompt"] += 1

    async def chat(self, session, prompt):
        async with session.post("/v1/chat/completions", json=_chat(prompt, ANSWER_TOKENS)) as response:
            self.seen["wrong"] += _text(await response.json()) != self.known[prompt]["text"]
        self.seen.update(["prompt", "completion"])

    async def leave_midway(self, session, prompt):
        endless = _chat(prompt, 2000) | {"stream": True, "logit_bias": {"2": -100}}
        async with session.post("/v1/chat/completions", json=endless) as response:
            first = json.loads((await response.content.readline()).removeprefix(b"data: "))
            self.seen["wrong"] += abs(first["audit"]["score"] - self.known[prompt]["score"]) > 1e-3
            await asyncio.sleep(random.random())
            response.close()
        self.seen.update(["prompt", "left"])

    async def leave_waiting(self, session, prompt):
        """Its prompt is far too long to be read in the time that it waits."""
        body = {"prompt": f"{random.random()} {prompt} " + "and so on, " * 1000}
        try:
            async with session.post("/v1/audit", json=body, timeout=aiohttp.ClientTimeout(0.5)):
                self.seen["prompt"] += 1
        except TimeoutError:
            self.seen["left"] += 1


def _chat(prompt, tokens):
    return chat_body("any", [{"role": "user", "content": prompt}], tokens)


def _text(answer):
    return answer["choices"][0]["message"]["content"]


async def upset_redis(port, deadline):
    while time.monotonic() < deadline:
        with running(redis_command(port)) as redis:
            for event in (signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL):
                await asyncio.sleep(min(10, max(deadline - time.monotonic(), 0)))
                redis.send_signal(event)
        await asyncio.sleep(3)


async def soak(server, clients, port, seconds):
    deadline, memory = time.monotonic() + seconds, []
    work = asyncio.gather(
        upset_redis(port, deadline), *(clients.run(seed, deadline) for seed in range(2 * SEATS))
    )
    while not work.done():
        memory.append(server.memory())
        await asyncio.wait([work], timeout=2)
    work.result()
    return memory


def read_books(url):
    books = Counter()
    for family in text_string_to_metric_families(httpx.get(f"{url}/metrics").text):
        for name, labels, value, *_ in family.samples:
            key = {
                "novelprobe_audits_total": labels.get("stage"),
                "novelprobe_errors_total": "refused" if labels.get("code") == "overloaded" else "wrong",
                "novelprobe_requests_aborted_total": "left",
                "novelprobe_num_requests_running": "unfinished",
                "novelprobe_num_requests_waiting": "unfinished",
            }.get(name)
            if key:
                books[key] += int(value)
    return books


def main(options):
    prompts, port = Prompts(options.prompts, seed=0), free_port()
    command = [
        *NOVELPROBE,
        "serve",
        "--model",
        options.model,
        "--max-queue",
        SEATS,
        "--redis-url",
        f"redis://127.0.0.1:{port}",
    ]
    with serving(
        [*command, "--engine-args", json.dumps({"kv_cache_memory_bytes": KV_CACHE_BYTES})]
    ) as server:
        known = {}
        for prompt in prompts.take(20):
            (answer,) = load(f"{server.url}/v1/chat/completions", [_chat(prompt, ANSWER_TOKENS)]).answers
            known[prompt] = {"text": _text(answer), "score": answer["audit"]["scores"]["verbatim"]}
        clients, before = Clients(server.url, known, prompts), read_books(server.url)
        memory = asyncio.run(soak(server, clients, port, options.seconds))
        time.sleep(3)
        books = read_books(server.url) - before

    quarter = len(memory) // 4
    third, last = (statistics.median(memory[each * quarter :][:quarter]) / 1e9 for each in (2, 3))
    print(f"Clients: {dict(clients.seen)}\nMetrics: {dict(books)}")
    print(f"Memory: {third:.2f} GB in the third quarter, then {last:.2f}")
    del clients.seen["answered"]
    if clients.seen["wrong"] or books != clients.seen or last > GROWTH_ALLOWED * third:
        raise SystemExit("The soak failed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--prompts", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--seconds", type=int, default=600)
    main(parser.parse_args())
