"""Latency, caching and memory of one server."""

import asyncio
import itertools
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import (
    NOVELPROBE,
    ONE_PASS,
    chat_body,
    free_port,
    load,
    redis_command,
    report,
    running,
    send_all,
    serving,
)
from novelprobe.files.conversations import read_prompts
from novelprobe.model.tokenizer import prompt_text


def lookahead(options, prompts):
    """Both sides get the same requests, under keys of their own so that they share no cache."""
    pool = [turns for path in (options.prompts, *options.traffic) for turns in read_prompts(path)]
    fitting = [turns for turns in pool if len(prompt_text(turns)) < 20_000]  # the context is 8,192 tokens
    requests = random.Random(options.seed).sample(fitting, options.requests)
    command = [*NOVELPROBE, "serve", "--model", options.model, "--engine-args", options.engine_args]
    seconds = {}
    with serving(command, environment={"NOVELPROBE_API_KEYS": "verbatim,default"}) as server:
        for key, probe in (("verbatim", "verbatim"), ("default", None)):
            result = load(
                f"{server.url}/v1/audit", [{"messages": each, "probe": probe} for each in requests], key=key
            )
            seconds[key] = result.seconds
    drafts = sum(each["probe"] == "lookahead" for each in result.answers)
    for key, spent in seconds.items():
        report(f"verdicts, {key}", len(requests) / spent, "/s")
    report("  the default's share of that", 100 * seconds["verbatim"] / seconds["default"], "%")
    report("  prompts that got a draft", 100 * drafts / len(requests), "%")


def latency(options, prompts):
    with serving([*NOVELPROBE, "serve", "--model", options.model]) as server:
        audit, chat = f"{server.url}/v1/audit", f"{server.url}/v1/chat/completions"
        report("start-up", server.start_seconds, "s")
        alone = load(audit, [{"prompt": each, **ONE_PASS} for each in prompts.take(21)], clients=1)
        report("one client, median verdict", alone.milliseconds(0.5), "ms")
        alone = load(chat, [chat_body(options.model, each) for each in prompts.conversations(2)], clients=1)
        report("one client, tokens", alone.tokens_per_second, "/s")
        report(
            "verdict on turn 10 against turn 1",
            statistics.median(_turns(audit, prompts) for _ in range(3)),
            "x",
        )

        async def beside_a_long_prompt():
            long = asyncio.create_task(
                send_all(audit, [{"prompt": "The old mill stood by the river. " * 246, **ONE_PASS}])
            )
            await asyncio.sleep(0.5)
            return await send_all(
                audit, [{"prompt": each, **ONE_PASS} for each in prompts.take(3)], clients=1
            ), await long

        short, long = asyncio.run(beside_a_long_prompt())
        report("verdict on a 2,000-token prompt", long.seconds, "s")
        report("a short verdict meanwhile, median", short.milliseconds(0.5), "ms")


def _turns(url, prompts):
    """Each turn adds a question and a short answer. Both timed turns end with the same question."""
    question, *earlier = ({"role": "user", "content": each} for each in prompts.take(10))
    first = load(url, [{"messages": [question], **ONE_PASS}]).seconds
    history = []
    for turn in earlier:
        history += [turn, {"role": "assistant", "content": "I am not sure about that, sorry."}]
    # As when this server wrote the ninth answer, everything before the new question has been computed.
    load(url, [{"messages": [*history, {"role": "user", "content": ""}], **ONE_PASS}])
    return load(url, [{"messages": [*history, question], **ONE_PASS}]).seconds / first


def bulk(options, prompts):
    with (
        serving([*NOVELPROBE, "serve", "--model", options.model]) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        batch = {"inputs": [{"prompt": each, **ONE_PASS} for each in prompts.take(1000)]}
        report("a batch of 1,000", load(f"{server.url}/v1/audit/batch", [batch]).seconds, "s")
        report("memory after it", server.memory() / 1e9, "GB")
        source = Path(folder, "prompts.txt")
        source.write_text("\n".join(" ".join(each.split()) for each in prompts.take(200)))
        started = time.perf_counter()
        subprocess.run(
            [*NOVELPROBE, "audit", "--input", source, "--url", server.url], check=True, capture_output=True
        )
        report("novelprobe audit --url, 200 rows", 200 / (time.perf_counter() - started), "rows/s")
        report("memory after that", server.memory() / 1e9, "GB")


def cached(options, prompts):
    port = free_port()
    command = [*NOVELPROBE, "serve", "--model", options.model, "--redis-url", f"redis://127.0.0.1:{port}"]
    with running(redis_command(port)), serving(command) as server:
        url, bodies = f"{server.url}/v1/audit", [{"prompt": each, **ONE_PASS} for each in prompts.take(50)]
        load(url, bodies)
        quiet = load(url, bodies * 200, clients=8)

        async def while_generating():
            chats = [chat_body(options.model, each) for each in prompts.conversations(16)]
            busy = asyncio.create_task(send_all(f"{server.url}/v1/chat/completions", chats))
            result = await send_all(
                url, itertools.takewhile(lambda _: not busy.done(), itertools.cycle(bodies)), clients=8
            )
            return result, await busy

        busy, generation = asyncio.run(while_generating())
        for state, result in (("idle", quiet), ("busy", busy)):
            report(f"cached verdicts, model {state}", result.per_second, "/s")
            report("  99th percentile", result.milliseconds(0.99), "ms")
            report(
                "  really from the cache",
                100 * statistics.mean(each["cached"] for each in result.answers),
                "%",
            )
        report("  generation meanwhile", generation.tokens_per_second, "tokens/s")
