"""A tiny model with SmolLM3's chat template, and a way to have it write a given answer."""

import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from huggingface_hub import hf_hub_download
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from support.models import SHAPE, SMALL_MODEL

THINKING_MODEL = "HuggingFaceTB/SmolLM3-3B"
PASSAGE = "The heron stands in the weir while the lamps go out one by one along the quay."
FILLER = (
    "Let me see what the user would like to have from me today, and then think it through with care. " * 2
)
BLOCK = {"audit": {"mode": "block"}}
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Today's", "parameters": CITY}}


def small_tokenizer(template, special=()):
    """Quick to copy and to compile grammars for. As in SmolLM3, the markers are added tokens, not special."""
    bpe, special = ByteLevelBPETokenizer(), ["<|im_start|>", "<|im_end|>", *special]
    texts = [PASSAGE, FILLER, template, call(city="Oslo Lima two")]
    bpe.train_from_iterator(texts, 2000, min_frequency=1, special_tokens=special, show_progress=False)
    bpe.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(bpe.to_str()),
        eos_token="<|im_end|>",
        chat_template=template,
        name_or_path=SMALL_MODEL,
    )


def save_thinking_model(folder):
    tokenizer = small_tokenizer(Path(hf_hub_download(THINKING_MODEL, "chat_template.jinja")).read_text())
    torch.manual_seed(0)
    shape = SHAPE | {"max_position_embeddings": 2048, "initializer_range": 0.1}
    config = LlamaConfig(**shape, vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def call(name="weather", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@contextmanager
def writing(api, *answers):
    """A grammar steers each generation through the next answer; the last repeats. Yields the prompts."""
    engine, prompts = api.service.auditor.engine, []
    run, tokenizer = engine.run, engine.model.tokenizer

    def steered(job):
        if job.sampling:
            tokens = tokenizer.encode_markup(answers[min(len(prompts), len(answers) - 1)])
            grammar = "start: " + " ".join(f"<[{token}]>" for token in tokens)
            job = replace(job, sampling=replace(job.sampling, grammar=grammar))
            prompts.append(tokenizer.pretrained.decode(job.prompt))
        return run(job)

    with mock.patch.object(engine, "run", steered):
        yield prompts
