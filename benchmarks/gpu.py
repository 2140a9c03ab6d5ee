"""Checks capture against transformers, and times verdicts and the audit, on the device at hand."""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.engine import audit_cost, padded, time_streams
from benchmarks.harness import device, report
from benchmarks.random_model import save_random_llama, untrained_probes
from novelprobe.engines.protocol import Job
from novelprobe.engines.start import start_engine
from novelprobe.model.hosted import find_model
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import user_turn
from novelprobe.training.capture import run_job

PROMPT_TOKENS = 100
TOLERANCE = 0.05  # what bfloat16 alone moves states by, with room to spare


def with_transformers(model, prompts, layers):
    network = AutoModelForCausalLM.from_pretrained(model.folder, dtype="bfloat16").to(device()).base_model

    @torch.inference_mode()
    def last_states(batch):
        hidden = network(*padded(batch, device()), output_hidden_states=True, use_cache=False).hidden_states
        return torch.stack([hidden[layer][:, -1] for layer in layers], 1).float().cpu().numpy()

    expected, started = last_states(prompts[:32])[0], time.perf_counter()
    for first in range(0, len(prompts), 32):
        last_states(prompts[first : first + 32])
    report("verdicts: batched transformers", len(prompts) / (time.perf_counter() - started), "/s")
    return expected


def main(options, scratch):
    model = find_model(options.model or save_random_llama(scratch / "model"))
    probes = untrained_probes(model, scratch / "probes")
    prompts = list(
        map(tuple, np.random.default_rng(0).integers(100, model.vocab_size, (256, PROMPT_TOKENS)).tolist())
    )
    expected = with_transformers(model, prompts, probes.layers)
    torch.cuda.empty_cache()

    with closing(
        start_engine(model, options.engine, options.engine_args, probes.layers, probes.judging)
    ) as engine:
        job = Job(prompts[0], prompt_readers=(RawStates(tuple(probes.layers)),))
        captured = asyncio.run(run_job(engine, job)).prompt_states
        error = (np.linalg.norm(captured - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
        report("captured states against transformers', worst layer", 100 * error, "%")

        def verdicts(some, scope):
            return time_streams(
                [engine.run(Job(each, prompt_readers=probes.prompt, scope=scope)) for each in some]
            )

        alone = statistics.median(verdicts([each], "alone") for each in prompts[:30])
        report(f"one verdict on {PROMPT_TOKENS} tokens, median", 1000 * alone, "ms")
        report("verdicts: novelprobe", len(prompts) / verdicts(prompts, "together"), "/s")
        audit_cost(
            engine, probes, [user_turn(f"Tell me about the number {each}.") for each in range(64)], rounds=6
        )
    if not error < TOLERANCE:
        raise SystemExit("The captured states are not the model's. Do not trust this engine's verdicts.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--model", help="by default, random weights in the shape of Llama-3-8B")
    parser.add_argument("--engine", default="transformers")
    parser.add_argument("--engine-args", type=json.loads, default={})
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
