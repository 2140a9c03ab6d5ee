"""Generates an answer under audit: a verdict first, then text, then the final verdict."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from novelprobe.engines.protocol import Job, Sampling, Token
from novelprobe.model.answer_parser import AnswerParser
from novelprobe.model.grammar import answer_grammar
from novelprobe.model.tokenizer import Prompt, as_chat
from novelprobe.serving.answer import Answer, Finished, Released
from novelprobe.serving.auditor import Auditor
from novelprobe.serving.delivery import Delivery
from novelprobe.serving.lookahead import look_ahead
from novelprobe.serving.review import Review
from novelprobe.serving.scoring import scores_in
from novelprobe.serving.usage import count_tokens
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.judge import Judge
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


type Update = Started | Released | Finished


async def generate(auditor: Auditor, request: GenerationInput, caller: Caller) -> AsyncGenerator[Update]:
    began, metrics = time.perf_counter(), auditor.metrics
    judge = await _judge_for(auditor, request.prompt, caller)
    probes = judge.probes
    prompt, sampling, tokenizer = request.prompt, request.sampling, auditor.engine.model.tokenizer
    parser = AnswerParser(tokenizer, prompt, request.tokens)
    chat = as_chat([] if isinstance(prompt, str) else prompt)
    if grammar := answer_grammar(tokenizer, chat, parser.open_channel):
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
    review = Review(auditor.scoring, judge, prompt, caller.scope)
    delivery = Delivery(tokenizer, chat, judge.policy.marker)
    answer = Answer(parser, review, judge, delivery, request.stops, sampling.max_tokens, request.live_spans)
    prediction = final = None
    try:
        # The engine starts on the first event that is asked for, so a cached block costs it nothing.
        async with aclosing(auditor.engine.run(job)) as events:
            if scores is None:
                scores = scores_in(await anext(events))
                await auditor.cache.put(key, scores)
            prediction = judge.prompt_audit(scores, cached, probes.prompt[0])
            metrics.count_lookup(cached)
            metrics.verdict_seconds.observe(time.perf_counter() - began)
            metrics.prompt_tokens.inc(len(request.tokens))
            yield Started(prediction, judge.judges_answers)
            if not prediction.blocked:
                async for token in events:
                    if not isinstance(token, Token):
                        continue
                    if not answer.token_count:
                        metrics.first_token_seconds.observe(time.perf_counter() - began)
                    metrics.generation_tokens.inc()
                    count_tokens(1)
                    for released in await answer.add(token):
                        yield released
                    if answer.reason:
                        break
        rest, final = ([], prediction) if prediction.blocked else await answer.finish(prediction)
    finally:
        if prediction:
            _record(auditor, caller, prompt, answer, prediction, final)
    for released in rest:
        yield released
    yield answer.finished(final)


async def _judge_for(auditor: Auditor, prompt: Prompt, caller: Caller) -> Judge:
    """One pass cannot tell which work a prompt asks for, so a draft lets an allowed one through the gate."""
    judge, policy = auditor.judge(caller.policy), caller.policy
    if not (policy.gates_prompts and policy.allowed and judge.probes.watch):
        return judge
    drafted = await look_ahead(auditor.scoring, judge, prompt, caller.scope, always=False)
    return replace(judge, policy=replace(policy, gates_prompts=not drafted.allowed))


def _record(
    auditor: Auditor, caller: Caller, prompt: Prompt, answer: Answer, prediction: Audit, final: Audit | None
) -> None:
    """There is no final audit if the client left or the request failed, but text may have been read."""
    last = final or (answer.audit(prediction) if answer.text else prediction)
    is_allowed = last.allowed and prediction.verdict == "memorized"
    auditor.metrics.count_audit(prediction.model_copy(update={"allowed": is_allowed}), caller)
    if last is not prediction and (final or last.verdict == "memorized"):
        auditor.metrics.count_audit(last, caller)
    if caller.policy.mode == "redact" and last.is_flagged and last.stage == "completion":
        last = last.model_copy(update={"redacted": True})  # it was withheld, even if no marker was sent
    auditor.findings.add(last, caller, prompt, answer.text if answer.token_count else None)
