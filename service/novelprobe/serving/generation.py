"""Generates an answer under audit: a verdict first, then text, then the final verdict."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import TypeAlias

from novelprobe.engines.protocol import Job, Sampling, Token
from novelprobe.model.answer_parser import AnswerParser
from novelprobe.model.grammar import answer_grammar
from novelprobe.model.tokenizer import Chat, Prompt
from novelprobe.serving.answer import Answer, Finished, Released
from novelprobe.serving.auditor import Auditor
from novelprobe.serving.review import Review
from novelprobe.serving.scoring import scores_in
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller

__all__ = ["Finished", "GenerationInput", "Released", "Started", "Update", "generate"]


@dataclass(frozen=True)
class GenerationInput:
    prompt: Prompt
    tokens: tuple[int, ...]
    sampling: Sampling
    stops: tuple[str, ...] = ()
    top_logprobs: int | None = None
    live_spans: bool = False


@dataclass(frozen=True)
class Started:
    audit: Audit
    is_provisional: bool  # the answer itself will be judged


Update: TypeAlias = Started | Released | Finished


async def generate(
    auditor: Auditor, request: GenerationInput, caller: Caller
) -> AsyncGenerator[Update, None]:
    began, metrics = time.perf_counter(), auditor.metrics
    judge = auditor.judge(caller.policy)
    probes = judge.probes
    prompt, sampling, tokenizer = request.prompt, request.sampling, auditor.engine.model.tokenizer
    parser = AnswerParser(tokenizer, prompt, request.tokens)
    if isinstance(prompt, Chat) and (grammar := answer_grammar(tokenizer, prompt, parser.open_channel)):
        sampling = replace(sampling, grammar=grammar)
    key = auditor.scoring.prompt_key(probes.prompt, caller.scope, request.tokens)
    # Only the engine can refuse a grammar, and it must do so before the first verdict opens a stream.
    scores = None if sampling.grammar else await auditor.cache.get(key)
    cached = scores is not None
    job = Job(
        request.tokens,
        sampling,
        prompt_readers=() if cached else probes.prompt,
        token_reader=probes.watch,
        gate=None if cached else judge.gate(probes.prompt[0]),
        top_logprobs=request.top_logprobs or 0 if probes.watch else request.top_logprobs,
        scope=caller.scope,
    )
    # The engine starts on the first event that is asked for, so a cached block costs it nothing.
    async with aclosing(auditor.engine.run(job)) as events:
        if scores is None:
            scores = scores_in(await anext(events))
            await auditor.cache.put(key, scores)
        audit = judge.prompt_audit(scores, cached, probes.prompt[0])
        metrics.count_lookup(cached)
        metrics.count_audit(audit)
        metrics.verdict_seconds.observe(time.perf_counter() - began)
        metrics.prompt_tokens.inc(len(request.tokens))
        yield Started(audit, judge.judges_answers)
        if audit.blocked:
            yield Finished(audit, "content_filter", 0)
            return

        review = Review(auditor.scoring, judge, prompt, caller.scope)
        answer = Answer(parser, review, judge, request.stops, request.live_spans)
        async for token in events:
            if not isinstance(token, Token):
                continue
            if not answer.token_count:
                metrics.first_token_seconds.observe(time.perf_counter() - began)
            metrics.generation_tokens.inc()
            await answer.add(token)
            if answer.reason:
                break
            for released in answer.release():
                yield released

    rest, finished = await answer.finish(audit)
    if finished.audit is not audit:
        metrics.count_audit(finished.audit)
    for released in rest:
        yield released
    yield finished
