"""Audited tokens a second beside llama.cpp and `transformers serve`, over HTTP, on the same requests."""

import random
import re
import statistics
import sys
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.harness import (
    CLIENTS,
    NOVELPROBE,
    chat_body,
    device,
    fastest_dtype,
    load,
    report,
    running,
    serving,
)
from novelprobe.files.conversations import read_prompts
from novelprobe.model.hosted import find_model
from novelprobe.model.tokenizer import user_turn

SHORT, LONG = range(20, 120), range(800, 1200)  # a prompt's tokens, with its template
SLOT_TOKENS = 1280
# torch's names for vector instructions, and llama.cpp's.
INSTRUCTIONS = {"avx2": "AVX2", "avx512_f": "AVX512", "avx512_bf16": "AVX512_BF16", "neon": "NEON"}
# llama.cpp's own guesses from the prompt, which help it on some loads and slow it on others.
LOOKUP = "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 4"
BUSY_PROCESS = [sys.executable, "-c", "while True: pass"]


@dataclass(frozen=True)
class Workload:
    clients: int
    tokens: int
    requests: int  # in each round
    rounds: int
    prompts: range = SHORT
    has_neighbour: bool = False


WORKLOADS = {
    "many": Workload(16, 32, 32, 5),
    "long-answers": Workload(8, 256, 8, 1),
    "long-prompts": Workload(4, 64, 4, 3, LONG),
    "one": Workload(1, 96, 2, 5),
    "neighbour": Workload(16, 32, 16, 1, has_neighbour=True),
}


def tokens(options, _):
    """The servers take turns on each round of requests, because a shared machine's speed drifts."""
    with ExitStack() as stack:
        urls = {}
        for name, (command, health) in _servers(options).items():
            if options.servers and not any(part in name for part in options.servers):
                continue
            server = stack.enter_context(serving(command, health))
            if name.startswith("llama.cpp"):
                _check_instructions(server.start_log)
            urls[name] = f"{server.url}/v1/chat/completions"
            load(urls[name], [chat_body(options.model, user_turn(each), 8) for each in "ab"])
        for title, rounds in _requests(options).items():
            workload, results = WORKLOADS[title], {name: [] for name in urls}
            for turn, bodies in enumerate(rounds):
                for name in sorted(urls, reverse=turn % 2):
                    with running(BUSY_PROCESS) if workload.has_neighbour else nullcontext():
                        results[name].append(load(urls[name], bodies, workload.clients).tokens_per_second)
            for name, rates in results.items():
                each = ", ".join(f"{rate:.1f}" for rate in rates)
                report(f"tokens, {title}: {name}", statistics.median(rates), f"/s, the median of {each}")


def _requests(options):
    if not options.traffic:
        sys.exit("The tokens part needs --traffic, with some prompts of 800 to 1,200 tokens.")
    pool = [turns for path in options.traffic for turns in read_prompts(path)]
    random.Random(options.seed).shuffle(pool)
    encode, unused = find_model(options.model).tokenizer.encode, iter(pool)

    def next_round(workload):
        fitting = (turns for turns in unused if len(encode(turns)) in workload.prompts)
        return [chat_body(options.model, next(fitting), workload.tokens) for _ in range(workload.requests)]

    work = {title: [next_round(each) for _ in range(each.rounds)] for title, each in WORKLOADS.items()}
    return {title: work[title][: options.rounds] for title in options.loads or work}


def _servers(options):
    servers = {"novelprobe": ([*NOVELPROBE, "serve", "--model", options.model], "/healthz")}
    slots = ["--parallel", CLIENTS, "--ctx-size", SLOT_TOKENS * CLIENTS, "--threads", torch.get_num_threads()]
    for gguf in options.gguf:
        command = [
            "llama-server",
            "--model",
            gguf,
            *slots,
            "--verbosity",
            4,
            "--load-mode",
            "none",
            *options.llama_args.split(),
        ]
        servers[f"llama.cpp, {gguf.stem}, plain"] = (command, "/health")
        servers[f"llama.cpp, {gguf.stem}, with lookup"] = ([*command, *LOOKUP.split()], "/health")
    transformers = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        options.model,
        "--host",
        "127.0.0.1",
    ]
    batching = ["--continuous-batching", "--cb-num-blocks", 128 if device() == "cuda" else 32]
    batching += ["--cb-max-batch-tokens", 512]
    servers["transformers serve"] = ([*transformers, *batching, "--dtype", fastest_dtype()], "/health")
    return servers


def _check_instructions(log):
    has, built = torch.cpu.get_capabilities(), re.findall(r"(\w+) = 1 ", log)
    if missing := [name for own, name in INSTRUCTIONS.items() if has.get(own) and name not in built]:
        sys.exit(f"This llama-server lacks {', '.join(missing)}. Build it with -DGGML_NATIVE=ON.")
