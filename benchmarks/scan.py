"""Measures `scan` on what benchmarks.planting wrote.

python -m benchmarks.scan --planted planted --split test
"""

import argparse
import asyncio
import tempfile
import time
from contextlib import nullcontext
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.planting import SPLITS, as_trained, leaks, read_split, write_rows
from novelprobe import Client
from novelprobe.bulk.columns import Columns
from novelprobe.engines.protocol import Job
from novelprobe.model.hosted import find_model
from novelprobe.scan.documents import Corpus
from novelprobe.scan.predictors import open_engine
from novelprobe.scan.run import run_scan
from novelprobe.settings import Settings
from novelprobe.training.capture import run_job

NEW_TOKENS = 64
PREFILL_TOKENS = 1024  # about as long as a window


def extractable(rows, folder):
    """The truth owes nothing to scan: transformers answers each request or continues each opening."""
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    network = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    prompts = [
        tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, tokenize=False)
        if (turns := as_trained(row).get("messages"))
        else row["opening"]
        for row in rows
    ]
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    written = network.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
    answers = tokenizer.batch_decode(written[:, inputs.input_ids.shape[1] :])
    return {row["id"] for row, *asked in zip(rows, prompts, answers, strict=True) if leaks(row, *asked)}


def quality(rows, options):
    source, model = options.planted / f"{options.split}-documents.jsonl", options.planted / "model"
    write_rows(source, ({"id": row["id"], **as_trained(row)} for row in rows))
    truth = extractable([row for row in rows if row["repetitions"]], model)
    with Client(model=str(model)) as client:
        scan = client.scan(source, options.planted / f"{options.split}-scan", base=options.base)
    reported = {each.name for each in scan.documents() if each.passages}
    print(*scan.findings, sep="\n")
    print("| Kind | Repetitions | Documents | Extractable | Of those, found | Reported in all |")
    for (kind, repetitions), some in groupby(rows, itemgetter("kind", "repetitions")):
        names = {row["id"] for row in some}
        counts = map(len, (names, names & truth, names & truth & reported, names & reported))
        print("|", " | ".join(map(str, (kind, repetitions, *counts))), "|")


async def speed(rows, options):
    """In processor time, from the file to the report, with the model loaded. Overlap does not count."""
    model = find_model(options.speed_model or str(options.planted / "model"))
    text = " ".join(row["text"] for row in rows if row["kind"] == "prose" and not row["repetitions"])
    tokens = model.tokenizer.encode(text)
    async with open_engine(model, Settings()) as predictor:
        await predictor.score((), text[-2000:])  # warms up
        with tempfile.TemporaryDirectory() as scratch:
            (source := Path(scratch, "long.txt")).write_text(text, encoding="utf-8")
            started = time.process_time()
            corpus = Corpus(source, Columns(), Path(scratch))
            await run_scan(corpus, Path(scratch), lambda: nullcontext(predictor), None)
            scanning = time.process_time() - started
        parts = [tokens[at : at + PREFILL_TOKENS] for at in range(0, len(tokens), PREFILL_TOKENS)]
        started = time.process_time()
        await asyncio.gather(*(run_job(predictor.engine, Job(part, scope="prefill")) for part in parts))
        prefilling = time.process_time() - started
    print(
        f"{len(tokens)} tokens. A second of processor time scans {len(tokens) / scanning:.0f} and prefills "
        f"{len(tokens) / prefilling:.0f}: {prefilling / scanning:.0%}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scan")
    parser.add_argument("--planted", type=Path, required=True)
    parser.add_argument("--split", choices=SPLITS, default="validation", help="choose rules on validation")
    parser.add_argument("--base")
    parser.add_argument("--speed-model", help="by default, the planted one")
    parser.add_argument("--only", choices=["quality", "speed"])
    options = parser.parse_args()
    rows = read_split(options.planted, options.split)
    if options.only != "speed":
        quality(rows, options)
    if options.only != "quality":
        asyncio.run(speed(rows, options))
