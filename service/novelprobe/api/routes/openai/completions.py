"""OpenAI's chat and text completions, with an audit beside the answer."""

from fastapi import APIRouter, Request, Response

from novelprobe.api.routes.openai.chat_request import ChatRequest
from novelprobe.api.routes.openai.choice_bodies import ChatResponse, CompletionResponse
from novelprobe.api.routes.openai.choice_formats import CHAT, COMPLETION
from novelprobe.api.routes.openai.choice_writer import ChoiceWriter
from novelprobe.api.routes.openai.reply import MAY_STREAM, Reply
from novelprobe.api.routes.openai.requests import MAX_CHOICES, ChoicesRequest, CompletionRequest
from novelprobe.api.service import caller_of, service_of
from novelprobe.errors import InputError
from novelprobe.model.tokenizer import Chat
from novelprobe.serving.echo import generate_with_echo
from novelprobe.serving.generation import GenerationInput, generate

router = APIRouter(tags=["Generation"])


@router.post("/v1/chat/completions", response_model=ChatResponse, responses=MAY_STREAM)
async def chat(body: ChatRequest, request: Request) -> Response:
    """Answers a conversation. In a stream, the first and the finishing chunk carry the audit."""
    inputs = await chat_inputs(request, body)
    return Reply(request, body, ChoiceWriter(service_of(request).auditor.engine.model, body, inputs, CHAT))


@router.post("/v1/completions", response_model=CompletionResponse, responses=MAY_STREAM)
async def complete(body: CompletionRequest, request: Request) -> Response:
    """Continues a text as it stands, with no chat template."""
    if (choices := len(body.prompt) * body.n) > MAX_CHOICES:
        raise InputError(f"The prompts times n make {choices} choices; the limit is {MAX_CHOICES}.", "n")
    if not (body.max_tokens or body.echo):
        raise InputError("max_tokens can be 0 only with echo.", "max_tokens")
    inputs = [
        each
        for prompt in body.prompt
        for each in await _choice_inputs(request, body, prompt, body.max_tokens, body.logprobs)
    ]
    writer = ChoiceWriter(service_of(request).auditor.engine.model, body, inputs, COMPLETION)
    return Reply(request, body, writer, generate_with_echo if body.echo else generate)


async def chat_inputs(request: Request, body: ChatRequest) -> list[GenerationInput]:
    if body.top_logprobs and not body.logprobs:
        raise InputError("top_logprobs needs logprobs to be true.", "top_logprobs")
    prompt = body.prompt(service_of(request).auditor.engine.model.tokenizer)
    limit = body.max_completion_tokens or body.max_tokens
    return await _choice_inputs(request, body, prompt, limit, body.top_logprobs if body.logprobs else None)


async def _choice_inputs(
    request: Request,
    body: ChoicesRequest,
    given: Chat | str | list[int],
    limit: int | None,
    top_logprobs: int | None,
) -> list[GenerationInput]:
    auditor = service_of(request).auditor
    prompt: Chat | str
    if isinstance(given, list):
        prompt, tokens = auditor.inputs.detokenize(given), tuple(given)
    else:
        prompt, tokens = given, await auditor.inputs.tokenize(given, caller_of(request).scope)
    if limit is None:
        room = max(auditor.engine.context_length - len(tokens), 1)
        limit = min(room, service_of(request).settings.default_max_tokens)
    auditor.inputs.check_fits(len(tokens), limit, "max_tokens")
    live_spans = body.stream and body.stream_options.include_spans
    vocab_size = auditor.engine.model.vocab_size
    samplings = [body.sampling(limit, choice, vocab_size) for choice in range(body.n)]
    return [
        GenerationInput(prompt, tokens, each, tuple(body.stop), top_logprobs, live_spans)
        for each in samplings
    ]
