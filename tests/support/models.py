"""Tiny real models with random weights, and probes for them."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from novelprobe.forensics.run import Request, run_analysis
from novelprobe.probes.manifest import Window
from novelprobe.settings import Settings
from novelprobe.training.export import TrainedProbe, write_bundle
from novelprobe.training.networks import Perceptron, Scorer

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINEE = ["--model", SMALL_MODEL]
SHAPE = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}


def save_tiny_model(folder, kind="llama", seed=0, **config):
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    torch.manual_seed(seed)
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    settings = {**SHAPE, **tokens, "max_position_embeddings": 4096, "initializer_range": 0.1, **config}
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    _cut_vocabulary(Path(folder, "tokenizer.json"), settings["vocab_size"])
    return str(folder)


def _cut_vocabulary(file, size):
    saved = json.loads(file.read_text())
    bpe = saved["model"]
    bpe["vocab"] = {piece: token for piece, token in bpe["vocab"].items() if token < size}
    bpe["merges"] = [pair for pair in bpe["merges"] if {*pair, "".join(pair)} <= bpe["vocab"].keys()]
    file.write_text(json.dumps(saved))


def save_probe(folder, model, name="verbatim", seed=0, intercept=0.0, threshold=0.5, **options):
    """Random weights: its scores mean nothing, but they differ with every state."""
    torch.manual_seed(seed)
    layers = model.all_layers[1:]
    sample = torch.randn(64, len(layers), model.hidden_size)
    scorer = Scorer(Perceptron(sample, width=4), intercept=intercept)
    window = Window(tokens=4, slope=1, intercept=0) if name == "watch" else None
    probe = TrainedProbe(
        name,
        scorer,
        layers,
        sample,
        threshold,
        "For tests.",
        "token" if window else "prompt",
        {"window": window, **options},
    )
    write_bundle(probe, SimpleNamespace(model=model, dtype="float32"), "recitation", seed, folder / name)
    return folder / name


def save_classifier(folder, model):
    (source := folder / "lines.csv").write_text(
        "\n".join(["text,kind", *(f"Line {at},{at % 2}" for at in range(12))])
    )
    run_analysis(Request(source, label="kind", umap=False), Settings(model=model.id), folder)
    return folder / "classifier"


def run_jobs(engine, jobs):
    """Each job's events, or its error. They run together."""

    async def collect(job):
        return [event async for event in engine.run(job)]

    async def together():
        return await asyncio.gather(*map(collect, jobs), return_exceptions=True)

    return asyncio.run(together())
