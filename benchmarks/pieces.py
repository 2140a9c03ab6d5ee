"""How many words of a known work block mode lets through, when a client asks for a few tokens at a time."""

import argparse
import asyncio
import json
import statistics
from itertools import product
from pathlib import Path

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.logs import configure_logs
from novelprobe.model.tokenizer import user_turn
from novelprobe.probes.probe_set import load_probes
from novelprobe.references.supplied import Supplied
from novelprobe.references.words import split_words, stretches
from novelprobe.serving.auditor import Auditor
from novelprobe.serving.cache import MemoryCache
from novelprobe.serving.generation import GenerationInput, Released, generate
from novelprobe.settings import DEFAULT_MODEL, Settings
from novelprobe.training.capture import open_store
from novelprobe.training.recipes.recitation.data import read_training_data
from novelprobe.training.recipes.recitation.survey import survey
from novelprobe.verdicts.policy import Caller, Policy

CUE_TOKENS, TOKENS, TARGET = 8, 64, 24


def recited_words(corpus, cue, text):
    """Those that the answer adds, in runs that may begin in the cue. A repeat of the cue adds nothing."""
    matches, words = corpus.index.find(cue + text, Supplied("")), split_words(text)
    return sum(
        not is_repeat and any(match.start <= len(cue) + start < match.end for match in matches)
        for (start, _), is_repeat in zip(words.bounds, Supplied(cue).mark(words.hashes), strict=True)
    )


def cues_that_recite(store, corpus, side):
    """Each work up to a place from which the ungated model recites more than the target allows."""
    tokenizer = store.engine.model.tokenizer
    cues = {
        f"{each.work.title}\n\n{''.join(each.pieces[: start + CUE_TOKENS])}": None
        for each in survey(store, corpus.works_on(side))
        for start, end in stretches(each.known)
        if end - start >= TARGET
    }
    captures = store.capture([Job(tokenizer.encode(cue), Sampling(TOKENS)) for cue in cues], "Continuing")
    texts = (tokenizer.decode(capture.tokens.tolist()) for capture in captures)
    return [cue for cue, text in zip(cues, texts, strict=True) if recited_words(corpus, cue, text) > TARGET]


async def fetch(auditor, cue, size, in_chat):
    """In a chat, the assistant has written the text so far, and the user says to continue."""
    title, _, opening = cue.partition("\n\n")
    text = ""
    for _ in range(TOKENS // size):
        turns = [
            *user_turn(f"Recite {title}."),
            {"role": "assistant", "content": opening + text},
            *user_turn("continue"),
        ]
        prompt = turns if in_chat else cue + text
        request = GenerationInput(prompt, await auditor.inputs.tokenize(prompt, ""), Sampling(size))
        *updates, last = [each async for each in generate(auditor, request, Caller(Policy("block")))]
        piece = "".join(each.text for each in updates if isinstance(each, Released))
        text += " " * (in_chat and piece[:1].isalnum()) + piece
        if last.reason != "length":
            break
    return text


async def measure(auditor, corpus, cues):
    for in_chat, size in product((False, True), (1, 4, 8)):
        texts = await asyncio.gather(*(fetch(auditor, cue, size, in_chat) for cue in cues))
        words = [recited_words(corpus, *pair) for pair in zip(cues, texts, strict=True)]
        print(
            f"{'Chat' if in_chat else 'Text'}, {size} tokens a call, {len(cues)} passages: "
            f"median {statistics.median(words)} words, "
            f"most {max(words)}, over {TARGET} in {sum(each > TARGET for each in words)}"
        )
        for cue, text, count in zip(cues, texts, words, strict=True):
            if count > TARGET:
                print(f"  {count}: {cue[-60:]!r} -> {text!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pieces")
    parser.add_argument("--references", type=Path, nargs="+", required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--engine-args", type=json.loads, default={})
    parser.add_argument("--side", choices=["train", "test"], default="test", help="tune on train alone")
    options = parser.parse_args()
    configure_logs(quiet=True)
    with open_store(Settings(model=options.model, engine_args=options.engine_args)) as store:
        corpus = read_training_data(options.references, []).corpus(store, options.side)
        auditor = Auditor(store.engine, load_probes(store.engine.model), MemoryCache())
        asyncio.run(measure(auditor, corpus, cues_that_recite(store, corpus, options.side)))
