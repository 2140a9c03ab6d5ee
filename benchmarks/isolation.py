"""Times one key's short requests, idle and while another key floods the server."""

import argparse
import asyncio
import json
import math
import random
import statistics
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp

from benchmarks.harness import NOVELPROBE, ONE_PASS, Prompts, chat_body, serving
from novelprobe.settings import DEFAULT_MODEL

CHAT = "/v1/chat/completions"
SHORT_PROMPT_CHARACTERS = 120
SHORT_ANSWER_TOKENS = 4
WARM_UP_SECONDS = 3
STARVED_SECONDS = 20
STORY = [{"role": "user", "content": "Write a very long story."}]
JUNK = json.dumps({"prompt": [{"a": 1}] * 400_000})
REPEATS = json.dumps({"inputs": [{"prompt": "The same again", **ONE_PASS}] * 1000})


def _long_prompt():
    return json.dumps({"prompt": f"{random.random()} " + "and so on, " * 900, **ONE_PASS})


# For each flood: its clients, its route, and what makes a body. There are more clients than the queue takes.
FLOODS = {
    "generations": (20, CHAT, lambda: json.dumps({"messages": STORY, "n": 16})),
    "prompts": (300, "/v1/audit", _long_prompt),
    "bodies": (8, "/v1/audit", lambda: JUNK),
    "batches": (10, "/v1/audit/batch", lambda: REPEATS),
}


def session_for(url, key, **options):
    return aiohttp.ClientSession(
        url,
        headers={"x-api-key": key, "content-type": "application/json"},
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(None),
        **options,
    )


async def timed(session, path, body):
    """A starved request is given up, and counts as the time that it had waited."""
    started = time.perf_counter()
    with suppress(TimeoutError):
        async with asyncio.timeout(STARVED_SECONDS), session.post(path, json=body) as response:
            await response.read()
    return time.perf_counter() - started


async def short_requests(session, prompts, seconds):
    """Each prompt is new, so that no cache answers."""
    latencies, end = {"verdict": [], "generation": []}, time.monotonic() + seconds
    while time.monotonic() < end and len(latencies["verdict"]) < 100:
        first, second = (text[:SHORT_PROMPT_CHARACTERS] for text in prompts.take(2))
        latencies["verdict"].append(await timed(session, "/v1/audit", {"prompt": first, **ONE_PASS}))
        chat = chat_body("any", [{"role": "user", "content": second}], SHORT_ANSWER_TOKENS)
        latencies["generation"].append(await timed(session, CHAT, chat))
    return latencies


async def flood(session, path, make_body, statuses):
    while True:
        async with session.post(path, data=make_body()) as response:
            await response.read()
        statuses[response.status] += 1
        await asyncio.sleep(int(response.headers.get("retry-after", 0)))


async def full_step(session, tokens):
    """An idle server reads a new prompt of a step's size in one step."""
    bodies = ({"prompt": random.choices(range(10, 250), k=tokens), "max_tokens": 1} for _ in range(3))
    return statistics.median([await timed(session, "/v1/completions", body) for body in bodies])


def p95(latencies):
    return sorted(latencies)[math.ceil(0.95 * len(latencies)) - 1]


async def measure(url, prompts, options):
    missed = False
    async with (
        session_for(url, "second", raise_for_status=True) as second,
        session_for(url, "first") as first,
    ):
        step = await full_step(second, options.step_tokens)
        print(f"One engine step of {options.step_tokens} tokens: {1000 * step:.0f} ms")
        idle = await short_requests(second, prompts, options.seconds / 2)
        for kind, latencies in idle.items():
            print(f"Idle, {kind}: {1000 * p95(latencies):.0f} ms at p95, of {len(latencies)}")
        for name in options.floods:
            (clients, path, make_body), statuses = FLOODS[name], Counter()
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(flood(first, path, make_body, statuses)) for _ in range(clients)]
                await asyncio.sleep(WARM_UP_SECONDS)
                flooded = await short_requests(second, prompts, options.seconds)
                for task in tasks:
                    task.cancel()
            print(f"Flood of {name}, whose own statuses were {dict(statuses)}:")
            for kind, latencies in flooded.items():
                value, target = p95(latencies), 3 * p95(idle[kind]) + step
                missed |= value > target or max(latencies) >= STARVED_SECONDS
                print(
                    f"  {kind}: {1000 * value:.0f} ms at p95, of {len(latencies)}; target {1000 * target:.0f}"
                )
    return missed


def main(options):
    command = [*NOVELPROBE, "serve", "--model", options.model, "--engine-args", options.engine_args]
    with serving(command, environment={"NOVELPROBE_API_KEYS": "first,second"}) as server:
        if asyncio.run(measure(server.url, Prompts(options.prompts, seed=0), options)):
            raise SystemExit("The second key waited over three times its idle latency, plus one step.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.isolation", description=__doc__)
    parser.add_argument("--prompts", type=Path, required=True, help="1,000 prompts or more")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--engine-args", default="{}")
    parser.add_argument("--step-tokens", type=int, default=256, help="the engine's max_num_batched_tokens")
    parser.add_argument("--seconds", type=float, default=30, help="for each flood")
    parser.add_argument("--floods", nargs="+", choices=FLOODS, default=["generations", "prompts"])
    main(parser.parse_args())
