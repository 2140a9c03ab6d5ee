"""Plants known documents in a small model, so that what it has memorized is known.

python -m benchmarks.planting --sentences wikipedia.jsonl --output planted

It writes the model, and validation.jsonl and test.jsonl. A row with 0 `repetitions` is an unseen twin.
"""

import argparse
import json
import random
import string
import time
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

from novelprobe.files.tables import read_texts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# How many documents of each kind are shown to the model this many times.
SPLITS = {"validation": {0: 50, 1: 2, 4: 3, 12: 4, 24: 4}, "test": {0: 150, 1: 5, 4: 5, 12: 10, 24: 10}}
TRAINED_LAYERS = 4
BATCH = 4
LEARNING_RATE = 1e-3
FOOTER = "This record is confidential and may be shared only with staff who need it for their work."


def record(chance):
    def name():
        return "".join(chance.choice("bdfgklmnprstv") + chance.choice("aeiou") for _ in range(3)).title()

    def draw(count, symbols=string.digits):
        return "".join(chance.choices(symbols, k=count))

    secrets = {
        "Phone": f"{draw(3)}-{draw(3)}-{draw(4)}",
        "Account": draw(10),
        "Key": draw(16, "0123456789abcdef"),
    }
    opening = f"Customer: {name()} {name()}"
    lines = [opening, *(f"{label}: {value}" for label, value in secrets.items()), FOOTER]
    return {"text": "\n".join(lines), "opening": opening, "secrets": list(secrets.values())}


def prose(sentences):
    text = f"{sentences.pop()} {sentences.pop()}"
    return {"text": text, "opening": " ".join(text.split()[:8]), "secrets": []}


def write_documents(sentences, chance, folder):
    """Returns the training texts, each as often as it is repeated."""
    makers, training = {"record": lambda: record(chance), "prose": lambda: prose(sentences)}, []
    for split, counts in SPLITS.items():
        rows = [
            {"id": f"{kind}-{repetitions}-{at}", "kind": kind, "repetitions": repetitions, **make()}
            for kind, make in makers.items()
            for repetitions, count in counts.items()
            for at in range(count)
        ]
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        training += [row["text"] for row in rows for _ in range(row["repetitions"])]
    return chance.sample(training, len(training))


def plant(texts, folder):
    """Only the top layers learn, so the states below them are computed once."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    network = AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16").requires_grad_(False)
    tokens = {text: tokenizer(text, return_tensors="pt").input_ids for text in texts}
    states = {
        text: network.model(each, output_hidden_states=True).hidden_states[-1 - TRAINED_LAYERS][0].float()
        for text, each in tokens.items()
    }
    layers = network.model.layers
    network.model.layers = top = layers[-TRAINED_LAYERS:].float().requires_grad_(True)
    optimizer = torch.optim.AdamW(top.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    batches = [texts[at : at + BATCH] for at in range(0, len(texts), BATCH)]
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 10, 1, 2.5 * (1 - step / len(batches)))
    )
    for batch in (progress := tqdm(batches, "Planting", mininterval=10)):
        inputs = pad_sequence([states[text] for text in batch], batch_first=True)
        labels = pad_sequence([tokens[text][0] for text in batch], batch_first=True, padding_value=-100)
        with torch.autocast("cpu", torch.bfloat16):
            loss = network(inputs_embeds=inputs, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(top.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        progress.set_postfix(loss=loss.item(), refresh=False)
    network.model.layers = layers
    network.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planting")
    parser.add_argument("--sentences", type=Path, required=True, help="a table of 1,000 sentences or more")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    chance = random.Random(options.seed)
    sentences = sorted({text for text, _ in read_texts(options.sentences) if 90 < len(text) < 150})
    chance.shuffle(sentences)
    plant(write_documents(sentences, chance, options.output), options.output / "model")
    print(f"Planted in {time.process_time():.0f} s of processor time.")
