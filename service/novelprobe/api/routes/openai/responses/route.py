from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from novelprobe.api.routes.openai.completions import chat_inputs
from novelprobe.api.routes.openai.reply import MAY_STREAM, Reply
from novelprobe.api.routes.openai.responses.request import ResponsesRequest
from novelprobe.api.routes.openai.responses.writer import ResponseWriter
from novelprobe.api.service import service_of
from novelprobe.verdicts.audit import Audit

router = APIRouter(tags=["Generation"])


class IncompleteDetails(BaseModel):
    reason: Literal["max_output_tokens", "content_filter"]


class ResponsesResponse(BaseModel):
    """The main fields of OpenAI's response object, and the audit."""

    id: str
    object: Literal["response"]
    model: str
    status: Literal["completed", "incomplete"]
    incomplete_details: IncompleteDetails | None
    output: list[dict[str, Any]]
    usage: dict[str, Any]
    audit: Audit


@router.post("/v1/responses", response_model=ResponsesResponse, responses=MAY_STREAM)
async def respond(body: ResponsesRequest, request: Request) -> Response:
    """Answers as the chat route does. In a stream, the last event's response carries the audit."""
    (generation,) = await chat_inputs(request, body.as_chat_request())
    return Reply(request, body, ResponseWriter(service_of(request).auditor.engine.model.id, body, generation))
