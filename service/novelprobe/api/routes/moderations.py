"""OpenAI's moderation route, with the one category that is checked."""

import secrets
from difflib import get_close_matches
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from novelprobe.api.batches import run_batch
from novelprobe.api.schemas.common import AuditOptions, Body, Text, TextPart, as_list, part_text
from novelprobe.api.schemas.moderation import ModerationResult
from novelprobe.api.service import caller_of, service_of
from novelprobe.audit.auditor import Auditor, Question
from novelprobe.audit.verdict import REFERENCES
from novelprobe.engines.chat import user_turn
from novelprobe.errors import InputError

router = APIRouter(tags=["Audits"])

ANSWER_JUDGES = ("watch", REFERENCES)
KNOWN_PROBES = (*ANSWER_JUDGES, "verbatim", "icgpc", "membership")


def _texts(value: Any) -> Any:
    # As at OpenAI, a list of strings is many inputs and a list of parts is one.
    if isinstance(value, list) and any(isinstance(part, dict) for part in value):
        return ["\n".join(map(part_text, value))]
    return as_list(value)


class ModerationRequest(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"input": "Quote Shakespeare's Sonnet 18."}]})

    input: Annotated[
        list[Text],
        Field(min_length=1, fail_fast=True),
        BeforeValidator(_texts, json_schema_input_type=str | list[str] | list[TextPart]),
    ]
    model: str | None = Field(
        None, description="A probe's name. With `watch`, inputs are answers, not prompts"
    )
    audit: AuditOptions = AuditOptions()


class ModerationResponse(BaseModel):
    id: str
    model: str
    results: list[ModerationResult]


def _probe_named(model: str | None, auditor: Auditor) -> str | None:
    """Clients send all sorts of model names, so only one that looks meant for a probe can be wrong."""
    loaded = [*auditor.probes.names, *[REFERENCES] * bool(auditor.references)]
    if (name := (model or "").casefold()) in loaded:
        return name
    if get_close_matches(name, [*loaded, *KNOWN_PROBES], cutoff=0.75):
        raise InputError(f"No such probe can moderate here. These can: {', '.join(loaded)}.", "model")
    return None


@router.post("/v1/moderations")
async def moderate(body: ModerationRequest, request: Request) -> ModerationResponse:
    """Flags the inputs whose verdict is `memorized`. No other category is checked or reported."""
    service, caller = service_of(request), body.audit.applied_to(caller_of(request))
    probe = _probe_named(body.model, service.auditor)

    async def moderate_one(text: str) -> ModerationResult:
        question = (
            Question(user_turn(""), text)
            if probe in ANSWER_JUDGES
            else Question(user_turn(text), probe=probe)
        )
        return ModerationResult.of(await service.auditor.audit(question, caller))

    results = await run_batch(service, moderate_one, body.input)
    return ModerationResponse(
        id=f"modr-{secrets.token_hex(12)}", model=service.auditor.engine.model.id, results=results
    )
