"""What transformers itself makes of a prompt, to hold an engine against."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import user_turn
from support.models import run_jobs

TEXTS = ["Hi", "Name three rivers.", "Name three mountains.", "Tell me about " + "very " * 70 + "old trees."]


def prompts_for(model, texts=TEXTS):
    return [model.tokenizer.encode(user_turn(text)) for text in texts]


def own_states(network, tokens):
    with torch.no_grad():
        return torch.stack(network(torch.tensor([tokens]), output_hidden_states=True).hidden_states, 2)[
            0
        ].numpy()


def own_greedy(network, prompt, count, **options):
    written = network.generate(
        torch.tensor([prompt]), max_new_tokens=count, do_sample=False, pad_token_id=0, **options
    )
    return written[0, len(prompt) :].tolist()


def assert_close(actual, expected):
    assert np.linalg.norm(actual - expected) <= 2e-3 * np.linalg.norm(expected)


def assert_matches_transformers(engine, prompts, count=6, network=None):
    network = network or AutoModelForCausalLM.from_pretrained(engine.model.folder, dtype="float32")
    reader = RawStates(tuple(range(own_states(network, prompts[0]).shape[1])))
    jobs = [Job(prompt, Sampling(count), prompt_readers=(reader,), token_reader=reader) for prompt in prompts]
    for prompt, (prefilled, *tokens) in zip(prompts, run_jobs(engine, jobs), strict=True):
        answer = [token.id for token in tokens]
        assert answer == own_greedy(network, prompt, count)
        expected = own_states(network, [*prompt, *answer[:-1]])[len(prompt) - 1 :]
        assert_close(prefilled.readings["states"], expected[0])
        assert_close(np.stack([token.reading for token in tokens]), expected)


def assert_own_likelihoods(network, prompt, tokens, alternatives):
    logits = network(torch.tensor([[*prompt, *(token.id for token in tokens)]])).logits.detach()
    for token, logprobs in zip(tokens, logits[0, len(prompt) - 1 : -1].log_softmax(-1), strict=True):
        best = logprobs.topk(alternatives)
        assert token.likelihood.logprob == pytest.approx(float(logprobs[token.id]), abs=1e-3)
        assert token.likelihood.is_top_choice == (token.id == logprobs.argmax())
        assert [each for _, each in token.likelihood.alternatives] == pytest.approx(
            best.values.tolist(), abs=1e-3
        )
        assert all(abs(logprobs[each] - logprob) < 1e-3 for each, logprob in token.likelihood.alternatives)


def shares_prefixes(engine):
    """Only the batched runner does, so this shows a fall-back to the serial one."""
    before = engine.stats().prefilled_tokens
    for last in (1, 2):
        run_jobs(engine, [Job((*range(300, 310), last))])
    return engine.stats().prefilled_tokens - before == 12
