"""The machine's limit: what the model's matrix products would allow if nothing else took any time."""

import timeit

import torch
from transformers import AutoModelForCausalLM

from benchmarks.harness import device, fastest_dtype, report
from novelprobe.engines.transformers.packing import pack_linears
from novelprobe.model.hosted import find_model

PROMPT_ROWS = 4096 if device() == "cuda" else 256  # the engine's step


def ceiling(options, _):
    folder = find_model(options.model).folder
    network = AutoModelForCausalLM.from_pretrained(folder, dtype=fastest_dtype()).requires_grad_(False)
    network.to(device())
    linears = torch.nn.ModuleList(each for each in network.modules() if isinstance(each, torch.nn.Linear))
    dtype, widths = network.dtype, [each.in_features for each in linears]
    pack_linears(linears)

    def per_second(rows, layers):
        inputs = {width: torch.randn(rows, width).to(device(), dtype) for width in set(widths)}

        def run():
            for linear, width in zip(layers, widths, strict=False):
                output = linear(inputs[width])
            output[0, 0].item()  # waits for a GPU

        return rows / min(timeit.repeat(run, number=1, repeat=8))

    # The last layer gives the logits, which a prompt does not need.
    report("limit: prompt tokens", per_second(PROMPT_ROWS, linears[:-1]), "/s")
    for clients in (1, 4, 8, 16):
        report(f"limit: answer tokens, {clients} a pass", per_second(clients, linears), "/s")
