"""Puts a text completion's prompt before its answer, with the likelihood of each of the prompt's tokens."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from novelprobe.engines.protocol import Job, Token
from novelprobe.errors import InputError
from novelprobe.model.tokenizer import prompt_text
from novelprobe.serving.answer import Finished, Released, WrittenToken
from novelprobe.serving.auditor import AuditInput, Auditor
from novelprobe.serving.generation import GenerationInput, Started, Update, generate
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.policy import Caller
from novelprobe.verdicts.spans import moved


async def generate_with_echo(
    auditor: Auditor, request: GenerationInput, caller: Caller
) -> AsyncGenerator[Update]:
    if request.top_logprobs and caller.policy.withholds:
        raise InputError(
            f"In {caller.policy.mode} mode, echo takes logprobs of 0 only: a prompt's alternatives are never "
            "judged, and would spell out a recitation a token at a time.",
            "logprobs",
        )
    text = prompt_text(request.prompt)
    echo = Released("content", text, tokens=await _prompt_tokens(auditor, request, caller.scope))

    def shifted(spans: list[Span]) -> list[Span]:
        return [moved(span, span.start + len(text), span.end + len(text)) for span in spans]

    source = generate if request.sampling.max_tokens else _without_answer
    async with aclosing(source(auditor, request, caller)) as updates:
        async for update in updates:
            if isinstance(update, Started):
                yield update
                yield echo
            elif isinstance(update, Released):
                tokens = [replace(each, start=each.start + len(text)) for each in update.tokens]
                yield replace(update, tokens=tokens, spans=update.spans and shifted(update.spans))
            else:
                update.audit.spans = shifted(update.audit.spans)
                yield update


async def _without_answer(
    auditor: Auditor, request: GenerationInput, caller: Caller
) -> AsyncGenerator[Update]:
    probe = auditor.judge(caller.policy).probes.prompt[0]
    audit = await auditor.audit(AuditInput(request.prompt, probe=probe.name), caller)
    yield Started(audit, is_provisional=False)
    yield Finished(audit, "content_filter" if audit.blocked else "length", 0)


async def _prompt_tokens(auditor: Auditor, request: GenerationInput, scope: str) -> list[WrittenToken]:
    if request.top_logprobs is None:
        return []
    first, rest = request.tokens[:1], request.tokens[1:]
    job = Job(first, forced_answer=rest, top_logprobs=request.top_logprobs, scope=scope)
    async with aclosing(auditor.engine.run(job)) as events:
        tokens = [event async for event in events if isinstance(event, Token)]
    stream, written, start = auditor.engine.model.tokenizer.text_stream(), [], 0
    for token in [Token(first[0], None, None, None), *tokens]:  # nothing predicts the first
        written.append(WrittenToken(token, start, text := stream.add(token.id)))
        start += len(text)
    return written
