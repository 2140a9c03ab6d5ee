"""OpenAI's generation routes, with an audit beside the answer."""

from typing import Any

from fastapi import APIRouter, Request, Response

from novelprobe.api.bodies import as_turns
from novelprobe.api.routes.openai.choice_formats import CHAT, COMPLETION
from novelprobe.api.routes.openai.reply import Reply
from novelprobe.api.routes.openai.requests import (
    MAX_CHOICES,
    ChatRequest,
    CompletionRequest,
    GenerationRequest,
)
from novelprobe.api.routes.openai.responses import ChatResponse, CompletionResponse
from novelprobe.api.service import caller_of, service_of
from novelprobe.errors import InputError
from novelprobe.model.tokenizer import Prompt
from novelprobe.serving.generation import GenerationInput

router = APIRouter(tags=["Generation"])

COMPLETION_DEFAULT_TOKENS = 16  # OpenAI's default on that route
MAY_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


@router.post("/v1/chat/completions", response_model=ChatResponse, responses=MAY_STREAM)
async def chat(body: ChatRequest, request: Request) -> Response:
    """Answers a conversation. In a stream, the first and the finishing chunk carry the audit."""
    service = service_of(request)
    if body.top_logprobs and not body.logprobs:
        raise InputError("top_logprobs needs logprobs to be true.", "top_logprobs")
    limit = body.max_completion_tokens or body.max_tokens
    top_logprobs = body.top_logprobs if body.logprobs else None
    choice_inputs = await _choice_inputs(request, body, as_turns(body.messages), limit, top_logprobs)
    caller = body.moderation.applied_to(caller_of(request)) if body.moderation else caller_of(request)
    return Reply(service, body, choice_inputs, caller, CHAT)


@router.post("/v1/completions", response_model=CompletionResponse, responses=MAY_STREAM)
async def complete(body: CompletionRequest, request: Request) -> Response:
    """Continues a text as it stands, with no chat template."""
    service = service_of(request)
    if (choices := len(body.prompt) * body.n) > MAX_CHOICES:
        raise InputError(f"The prompts times n make {choices} choices; the limit is {MAX_CHOICES}.", "n")
    limit = body.max_tokens or COMPLETION_DEFAULT_TOKENS
    choice_inputs = [
        choice_input
        for prompt in body.prompt
        for choice_input in await _choice_inputs(request, body, prompt, limit, body.logprobs)
    ]
    return Reply(service, body, choice_inputs, caller_of(request), COMPLETION)


async def _choice_inputs(
    request: Request, body: GenerationRequest, prompt: Prompt, limit: int | None, top_logprobs: int | None
) -> list[GenerationInput]:
    auditor = service_of(request).auditor
    tokens = await auditor.inputs.tokenize(prompt, caller_of(request).scope)
    limit = limit or max(auditor.engine.context_length - len(tokens), 1)
    auditor.inputs.check_fits(len(tokens), limit, "max_tokens")
    live_spans = body.stream and body.stream_options.include_spans
    vocab_size = auditor.engine.model.vocab_size
    samplings = [body.sampling(limit, choice, vocab_size) for choice in range(body.n)]
    return [
        GenerationInput(prompt, tokens, each, tuple(body.stop), top_logprobs, live_spans)
        for each in samplings
    ]
