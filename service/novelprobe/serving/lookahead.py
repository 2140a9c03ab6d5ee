"""Predicts whether an answer will recite by drafting it in private, unless the prompt is clearly ordinary."""

from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing

from novelprobe.engines.protocol import Event, Job, Sampling, Token
from novelprobe.model.readers import Gate
from novelprobe.model.tokenizer import Prompt, TextStream, without_thinking
from novelprobe.serving.review import Review
from novelprobe.serving.scoring import Scoring, scores_in
from novelprobe.serving.usage import count_tokens
from novelprobe.verdicts.allowed import all_allowed
from novelprobe.verdicts.audit import LOOKAHEAD, Audit, gravest
from novelprobe.verdicts.judge import Judge

# A recitation often follows a preamble, so the more suspect the prompt, the longer its draft.
SHORTEST_DRAFT, LONGEST_DRAFT = 64, 192
# A draft that stopped at the threshold would give every recitation a score just above it.
SETTLED_SCORE = 0.9


async def look_ahead(scoring: Scoring, judge: Judge, prompt: Prompt, scope: str, always: bool) -> Audit:
    """A short draft of thinking never reaches the answer, so the two are drafted apart."""
    direct = without_thinking(prompt)
    audit = await _predict(scoring, judge, direct, scope, always)
    if audit.probe != LOOKAHEAD or audit.is_flagged:
        return audit
    if await scoring.inputs.tokenize(prompt, scope) == await scoring.inputs.tokenize(direct, scope):
        return audit
    thought = await _predict(scoring, judge, prompt, scope, always=True)
    graver = gravest([audit, thought]) if thought.probe == LOOKAHEAD else audit
    audit.cached &= thought.cached
    return judge.draft_audit(audit, graver.score, graver.allowed)


async def _predict(scoring: Scoring, judge: Judge, prompt: Prompt, scope: str, always: bool) -> Audit:
    """Only scores are kept: those of the prompt probes and, if there was a draft, its own two."""
    engine, probes = scoring.engine, judge.probes
    tokens, router = await scoring.inputs.tokenize(prompt, scope), probes.prompt[0]
    gate = Gate(router.name, 0.0 if always else router.manifest.draft_from, below=True)
    # Whether all that a draft recites is allowed depends on the very threshold.
    settled = max(0.0 if judge.policy.allowed else SETTLED_SCORE, judge.answer_threshold)

    prompt_key = scoring.prompt_key(probes.prompt, scope, tokens)
    if (known := await scoring.cache.get(prompt_key)) and gate.stops({router.name: known[0]}):
        scoring.metrics.count_lookup(hit=True)
        return judge.prompt_audit(known, True, router)

    def has_draft(scores: Sequence[float]) -> bool:
        return len(scores) > len(probes.prompt)

    async def compute() -> Sequence[float]:
        length = min(LONGEST_DRAFT, engine.context_length - len(tokens))
        sampling = Sampling(length) if length else None
        job = Job(tokens, sampling, (), probes.prompt, probes.watch, gate, top_logprobs=0, scope=scope)
        async with aclosing(engine.run(job)) as events:
            await scoring.cache.put(prompt_key, scores := scores_in(await anext(events)))
            if not sampling or gate.stops({router.name: scores[0]}):
                return scores
            review = Review(scoring, judge.drafting(settled), prompt, scope)
            enough = SHORTEST_DRAFT * scores[0] / gate.threshold if gate.threshold else length
            await _draft(events, engine.model.tokenizer.text_stream(), review, enough)
        await review.finish()
        spans = review.watch.spans()
        score = max([review.watch.score, *(span.score for span in spans)])
        return array(
            "f", [*scores, score, all_allowed(spans)]
        )  # as the cache keeps it, so that a repeat is the same

    references = judge.references and judge.references.digest
    watch = probes.watch and probes.watch.manifest.window
    allowed = [index.digest for index in judge.policy.allowed]
    key = scoring.key(probes.judging, scope, tokens, gate, settled, watch, references, allowed)
    scores, cached = await scoring.remembered(key, compute, keep=has_draft)
    prediction = judge.prompt_audit(scores, cached, router)
    return judge.draft_audit(prediction, scores[-2], bool(scores[-1])) if has_draft(scores) else prediction


async def _draft(events: AsyncIterator[Event], stream: TextStream, review: Review, enough: float) -> None:
    async for token in events:
        if not isinstance(token, Token) or token.finish == "stop":
            return
        count_tokens(1)
        await review.add(stream.add(token.id), sum(scores_in(token)))
        is_long_enough = len(review.watch.token_scores) >= enough and not review.is_in_doubt
        if is_long_enough or review.is_decided:
            return
