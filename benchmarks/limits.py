"""Input far past each limit, and a very long file."""

import asyncio
import json
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import httpx
import psutil

from benchmarks.harness import NOVELPROBE, load, report, running, serving

HEADROOM = 300 << 20
LONG = " word" * 81_920
TURN = {"role": "user", "content": "Hi"}
CHAT = "/v1/chat/completions"
TENFOLD = {
    "body": ("/v1/audit", {"prompt": "a" * (40 << 20)}),
    "batch": ("/v1/audit/batch", {"inputs": [{"prompt": "a"}] * 10_000}),
    "moderation inputs": ("/v1/moderations", {"input": ["a"] * 10_000}),
    "embedding inputs": ("/v1/embeddings", {"input": ["a"] * 10_000}),
    "guardrail texts": ("/beta/litellm_basic_guardrail_api", {"texts": ["a"] * 10_000}),
    "prompt": ("/v1/audit", {"prompt": LONG}),
    "completion": ("/v1/audit", {"prompt": "a", "completion": "a" * 4_000_000}),
    "text to embed": ("/v1/embeddings", {"input": LONG}),
    "messages": (CHAT, {"messages": [TURN] * 20_480}),
    "max_tokens": (CHAT, {"messages": [TURN], "max_tokens": 81_920}),
    "n": (CHAT, {"messages": [TURN], "n": 160}),
    "stop strings": (CHAT, {"messages": [TURN], "stop": ["a"] * 160}),
    "stop length": (CHAT, {"messages": [TURN], "stop": "a" * 2560}),
    "logit_bias": (CHAT, {"messages": [TURN], "logit_bias": dict.fromkeys(range(10_240), 1)}),
    "top_logprobs": (CHAT, {"messages": [TURN], "logprobs": True, "top_logprobs": 200}),
}


def oversize(options, prompts):
    with serving([*NOVELPROBE, "serve", "--model", options.model]) as server:
        load(f"{server.url}/v1/audit", [{"prompt": each} for each in [*prompts.take(16), "word " * 500]])
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + HEADROOM,) * 2)
        with httpx.Client(base_url=server.url, headers={"content-type": "application/json"}) as client:
            for name, (path, body) in TENFOLD.items():
                content, started = json.dumps(body).encode(), time.perf_counter()
                status = client.post(path, content=iter([content])).status_code  # no length is declared
                report(
                    f"ten times the limit: {name}", 1000 * (time.perf_counter() - started), f"ms, {status}"
                )
            statuses = asyncio.run(_flood(server.url, prompts.take(2560)))
            print(
                f"ten times the queue: {dict(statuses)}; then /healthz: {client.get('/healthz').status_code}"
            )


async def _flood(url, texts):
    async def ask(session, text):
        async with session.post("/v1/audit", json={"prompt": text}) as response:
            return response.status

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        return Counter(await asyncio.gather(*(ask(session, text) for text in texts)))


def million(options, prompts):
    """The prompts repeat, so that the command is timed and not the model."""
    texts = [json.dumps({"prompt": each}) + "\n" for each in prompts.take(50)]
    with (
        serving([*NOVELPROBE, "serve", "--model", options.model]) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        source, output = Path(folder, "rows.jsonl"), Path(folder, "audited.csv")
        source.write_text("".join(texts) * 20_000)
        command = [*NOVELPROBE, "audit", "--input", source, "--output", output, "--url", server.url]
        started, memory = time.perf_counter(), []
        with running(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                memory.append(psutil.Process(process.pid).memory_info().rss / 1e6)
                time.sleep(1)
        report(f"a million rows, exit code {process.returncode}", time.perf_counter() - started, "s")
        report("  most memory in the first fifth", max(memory[: len(memory) // 5]), "MB")
        report("  and in all", max(memory), "MB")
