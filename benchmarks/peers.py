"""NovelProbe beside its peers, over HTTP, with the same weights in float32 and the same prompts."""

import sys
from pathlib import Path

from benchmarks.harness import CLIENTS, NOVELPROBE, ONE_PASS, chat_body, load, report, serving

WORKLOADS = ("short", "system")
WARM_UP = 2


def verdict_work(prompts):
    return {each: prompts.conversations(WARM_UP + 3 * CLIENTS, each) for each in WORKLOADS}


def verdicts(options, prompts):
    servers = {
        "novelprobe": [*NOVELPROBE, "serve", "--model", options.model],
        "plain transformers": [sys.executable, "-m", "benchmarks.plain_server", options.model],
    }
    work = verdict_work(prompts)
    for name, command in servers.items():
        with serving(command) as server:
            url = f"{server.url}/v1/audit"
            for workload, conversations in work.items():
                bodies = [{"messages": each, **ONE_PASS} for each in conversations]
                load(url, bodies[:WARM_UP])
                report(f"verdicts, {workload}: {name}", load(url, bodies[WARM_UP:]).per_second, "/s")


def tokens(options, prompts):
    transformers = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        options.model,
        "--dtype",
        "float32",
    ]
    batching = ["--continuous-batching", "--cb-num-blocks", 64, "--cb-max-batch-tokens", 512]
    servers = {
        "novelprobe": ([*NOVELPROBE, "serve", "--model", options.model], "/healthz"),
        "transformers serve": ([*transformers, *batching, "--host", "127.0.0.1"], "/health"),
    }
    if options.gguf:
        slots = ["--parallel", CLIENTS, "--ctx-size", 512 * CLIENTS]
        servers["llama.cpp"] = (["llama-server", "--model", options.gguf, *slots], "/health")
    work = {each: prompts.conversations(WARM_UP + 2 * CLIENTS, each) for each in WORKLOADS}
    for name, (command, health) in servers.items():
        with serving(command, health) as server:
            url = f"{server.url}/v1/chat/completions"
            for workload, conversations in work.items():
                load(url, [chat_body(options.model, each, 4) for each in conversations[:WARM_UP]])
                result = load(url, [chat_body(options.model, each) for each in conversations[WARM_UP:]])
                report(f"tokens, {workload}: {name}", result.tokens_per_second, "/s")
