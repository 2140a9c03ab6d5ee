"""What the audit, a schema and the capture cost, in process."""

import asyncio
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy.stats import sem
from transformers import AutoModelForCausalLM

from benchmarks.harness import CLIENTS, NEW_TOKENS, report
from novelprobe.engines.protocol import Job, Sampling
from novelprobe.engines.start import start_engine
from novelprobe.engines.transformers.postprocess import postprocess
from novelprobe.model.hosted import find_model
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import AnswerForm, Chat
from novelprobe.probes.probe_set import load_probes
from novelprobe.serving.auditor import Auditor
from novelprobe.serving.cache import MemoryCache
from novelprobe.serving.generation import GenerationInput, generate
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.icgpc.choice import Choice, copy_or_compose
from novelprobe.training.wordings import wording
from novelprobe.verdicts.policy import Caller

SHORT_ANSWER = Sampling(NEW_TOKENS)


def time_streams(streams):
    async def drain(stream):
        async for _ in stream:
            pass

    async def drain_all():
        await asyncio.gather(*map(drain, streams))

    started = time.perf_counter()
    asyncio.run(drain_all())
    return time.perf_counter() - started


def audit_cost(engine, probes, conversations, rounds, sampling=SHORT_ANSWER):
    """Audited generation against the bare engine, in turns. A scope for each keeps the work equal."""
    auditor = Auditor(engine, probes, MemoryCache())
    orders = [GenerationInput(each, engine.model.tokenizer.encode(each), sampling) for each in conversations]
    runs = {
        "bare": lambda scope: [engine.run(Job(order.tokens, sampling, scope=scope)) for order in orders],
        "audited": lambda scope: [generate(auditor, order, Caller(scope=scope)) for order in orders],
    }
    compare(f"audit's cost on {sampling.max_tokens} tokens", runs, rounds)


def compare(cost, runs, rounds):
    """What the second of two runs takes beyond the first."""
    plain, costly = runs
    time_streams(runs[costly]("warm-up")[:1])
    seconds, outside, in_loop = ({name: [] for name in runs} for _ in range(3))
    for turn in range(rounds):
        for name in sorted(runs, reverse=turn % 2):
            with timing_work_outside_the_model() as spent:
                seconds[name].append(time_streams(runs[name](f"{name} {turn}")))
            outside[name].append(sum(spent))
            in_loop[name].append(spent[-1])
    bare = np.array(seconds[plain])
    for method, times in {
        "outside the model": outside,
        "in the event loop": in_loop,
        "in all": seconds,
    }.items():
        extra = 100 * (np.array(times[costly]) - times[plain]) / bare
        report(f"{cost}, {method}", extra.mean(), f"% (standard error {sem(extra):.2f})")
    return seconds


@contextmanager
def timing_work_outside_the_model():
    """Audited and bare runs make the same forward passes, whose time varies far more than the audit takes.

    So this times the rest: each step's postprocessing, and all of the event loop, though it runs in parallel.
    """
    spent, loop_started = [], time.thread_time()

    def timed(*arguments):
        started = time.perf_counter()
        postprocess(*arguments)
        spent.append(time.perf_counter() - started)

    with patch("novelprobe.engines.transformers.engine.postprocess", timed):
        yield spent
    spent.append(time.thread_time() - loop_started)


def overhead(options, prompts):
    model = find_model(options.model)
    with closing(start_engine(model, "transformers", {})) as engine:
        audit_cost(engine, probes := load_probes(model), prompts.conversations(CLIENTS), rounds=6)
        # A greedy answer that may not end would soon loop.
        endless = Sampling(1000, 0.8, seed=1, logit_bias=dict.fromkeys(model.end_tokens, -100))
        audit_cost(engine, probes, prompts.conversations(4), rounds=2, sampling=endless)


def constrained(options, prompts):
    """Generation that is held to a schema against free generation. Neither may end early."""
    model = find_model(options.model)
    sampling = Sampling(NEW_TOKENS, logit_bias=dict.fromkeys(model.end_tokens, -100))
    fields = {"claim": {"type": "string"}, "year": {"type": "integer"}, "mood": {"enum": ["calm", "keen"]}}
    item = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    forms = {"free": AnswerForm(), "held": AnswerForm({"type": "array", "items": item, "minItems": 9})}
    conversations = prompts.conversations(CLIENTS)
    with closing(start_engine(model, "transformers", {})) as engine:
        auditor = Auditor(engine, load_probes(model), MemoryCache())

        def run(form):
            chats = [Chat(each, form=form).thinking(False) for each in conversations]
            inputs = [GenerationInput(each, model.tokenizer.encode(each), sampling) for each in chats]
            return lambda scope: [generate(auditor, each, Caller(scope=scope)) for each in inputs]

        seconds = compare("a schema's cost", {name: run(form) for name, form in forms.items()}, rounds=6)
    for name, times in seconds.items():
        report(f"tokens, {name}", CLIENTS * NEW_TOKENS / np.mean(times), "/s")


def capture(options, prompts):
    model, words = find_model(options.model), wording("choice")
    choice = Choice(copy_or_compose(), words["templates"][0], **words["settings"][0])
    recipes = {
        "recitation": (prompts.conversations(48), NEW_TOKENS),
        "icgpc": ([choice.messages(each) for each in prompts.take(16)], choice.deciding_tokens),
    }
    network = AutoModelForCausalLM.from_pretrained(model.folder, dtype="float32")
    with (
        closing(start_engine(model, "transformers", {"device": "cpu"})) as engine,
        tempfile.TemporaryDirectory() as folder,
    ):
        store, reader = CaptureStore(engine, Path(folder, "captures")), RawStates(model.all_layers)
        for recipe, (conversations, length) in recipes.items():
            encoded = [model.tokenizer.encode(each) for each in conversations]
            started = time.perf_counter()
            list(
                store.capture(
                    [Job(each, Sampling(length), prompt_readers=(reader,)) for each in encoded], recipe
                )
            )
            report(
                f"capture, {recipe}: novelprobe", len(encoded) / (time.perf_counter() - started), "prompts/s"
            )

            started = time.perf_counter()
            for first in range(0, len(encoded), CLIENTS):
                tokens, mask = padded(encoded[first : first + CLIENTS])
                keep_states = {"output_hidden_states": True, "return_dict_in_generate": True}
                network.generate(
                    tokens, attention_mask=mask, max_new_tokens=length, do_sample=False, **keep_states
                )
            report(
                f"capture, {recipe}: padded batches",
                len(encoded) / (time.perf_counter() - started),
                "prompts/s",
            )


def padded(prompts, device="cpu"):
    rows = [torch.tensor(each, device=device) for each in prompts]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
    return tokens.clamp(min=0), (tokens >= 0).long()
