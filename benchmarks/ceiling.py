"""The machine's limit: what the model's matrix products would allow if nothing else took any time."""

import timeit

import torch
from transformers import AutoModelForCausalLM

from benchmarks.harness import CLIENTS, NEW_TOKENS, report
from benchmarks.peers import WARM_UP, verdict_work
from novelprobe.engines.transformers.packing import pack_linears
from novelprobe.model.hosted import find_model

PROMPT_ROWS = 256


def ceiling(options, prompts):
    model = find_model(options.model)
    network = AutoModelForCausalLM.from_pretrained(model.folder, dtype="float32").requires_grad_(False)
    prompt_token = _products(network.base_model)(PROMPT_ROWS) / PROMPT_ROWS
    step = _products(network)
    answer = NEW_TOKENS * step(CLIENTS) / CLIENTS
    report("limit: prompt tokens", 1 / prompt_token, "/s")
    report("limit: one client, tokens", 1 / step(1), "/s")
    for workload, conversations in verdict_work(prompts).items():
        encoded = [model.tokenizer.encode(each) for each in conversations]
        new = len(_prefixes(encoded) - _prefixes(encoded[:WARM_UP])) / len(encoded[WARM_UP:])
        report(f"limit: verdicts, {workload}, at {new:.1f} new tokens each", 1 / (new * prompt_token), "/s")
        report(f"limit: tokens, {workload}", NEW_TOKENS / (new * prompt_token + answer), "/s")


def _products(network):
    """Gives the best time of all the network's linear layers on a number of rows."""
    linears = torch.nn.ModuleList(each for each in network.modules() if isinstance(each, torch.nn.Linear))
    widths = [each.in_features for each in linears]
    pack_linears(linears)

    def seconds(rows):
        inputs = {width: torch.randn(rows, width) for width in set(widths)}

        def run():
            for linear, width in zip(linears, widths, strict=True):
                linear(inputs[width])

        return min(timeit.repeat(run, number=1, repeat=10))

    return seconds


def _prefixes(encoded):
    return {tokens[: end + 1] for tokens in encoded for end in range(len(tokens))}
