"""Saves random weights in a real model's shape, and untrained probes for them. Both are for timing only."""

import argparse
from pathlib import Path
from types import SimpleNamespace

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from benchmarks.harness import device
from novelprobe.learning.folds import FOLDS
from novelprobe.model.hosted import find_model
from novelprobe.probes.manifest import Window
from novelprobe.probes.probe_set import load_probes
from novelprobe.settings import DEFAULT_MODEL
from novelprobe.training.export import TrainedProbe, write_bundle
from novelprobe.training.networks import Ensemble, Line, Perceptron, Scorer, Standardise
from novelprobe.training.recipes.recitation import verbatim, watch

LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}


@torch.no_grad()
def save_random_llama(folder):
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    torch.manual_seed(0)
    with torch.device(device()):
        network = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_3_8B), dtype="bfloat16")
    # Large embeddings keep an answer from looping on a few tokens, which would flatter any guessing.
    network.model.embed_tokens.weight.mul_(500)
    # Only plain text can win, so no answer ends early or holds half a character.
    texts = tokenizer.batch_decode([[each] for each in range(len(tokenizer))], skip_special_tokens=True)
    plain = [token for token, text in enumerate(texts) if text.isascii() and text.strip().isalnum()]
    network.lm_head.weight.mul_(0.5)[plain] *= 4
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def untrained_probes(model, folder):
    """The recipes' networks at their real size: they cost the same whatever their weights."""
    for recipe, name in ((verbatim, "verbatim"), (watch, "watch")):
        layers = model.layers_at(recipe.READ_DEPTHS)
        sample = torch.randn(40, len(layers), model.hidden_size)
        network, window = Line(Standardise(sample), torch.zeros(sample[0].numel()), 0.1), None
        if recipe is watch:
            network = Ensemble([Perceptron(sample, watch.WIDTH) for _ in range(FOLDS)])
            window = Window(tokens=watch.WINDOW_TOKENS, slope=1, intercept=0)
        probe = TrainedProbe(
            name,
            Scorer(network),
            layers,
            sample,
            1.0,
            "Untrained.",
            "token" if window else "prompt",
            {"window": window},
        )
        write_bundle(probe, SimpleNamespace(model=model, dtype="float32"), "recitation", 0, folder / name)
    return load_probes(model, [folder])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.random_model", description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the model, and the probes in its own `probes` folder")
    folder = parser.parse_args().folder
    untrained_probes(find_model(save_random_llama(folder)), folder / "probes")
