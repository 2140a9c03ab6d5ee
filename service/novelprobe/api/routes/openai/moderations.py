"""OpenAI's moderation route, with the one category that is checked."""

import secrets
from difflib import get_close_matches
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from novelprobe.api.batches import run_batch
from novelprobe.api.bodies import AuditOptions, Text, TextPart, as_list, part_text
from novelprobe.api.origins import UserBody, for_user
from novelprobe.api.routes.openai.moderation_results import ModerationResult
from novelprobe.api.service import caller_of, service_of
from novelprobe.errors import InputError
from novelprobe.model.tokenizer import user_turn
from novelprobe.serving.auditor import AuditInput
from novelprobe.verdicts.audit import LOOKAHEAD, REFERENCES
from novelprobe.verdicts.judge import Judge

router = APIRouter(tags=["Audits"])

ANSWER_JUDGES = ("watch", REFERENCES)
KNOWN_PROBES = (*ANSWER_JUDGES, LOOKAHEAD, "verbatim", "icgpc", "membership")


def _texts(value: Any) -> Any:
    # As at OpenAI, a list of strings is many inputs and a list of parts is one.
    if isinstance(value, list) and any(isinstance(part, dict) for part in value):
        return ["\n".join(map(part_text, value))]
    return as_list(value)


class ModerationRequest(UserBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"input": "Quote Shakespeare's Sonnet 18."}]})

    input: Annotated[
        list[Text],
        Field(min_length=1, fail_fast=True),
        BeforeValidator(_texts, json_schema_input_type=str | list[str] | list[TextPart]),
    ]
    model: str | None = Field(
        None,
        description="With a probe's name, inputs are only answers (`watch`) or only prompts (`lookahead`)",
    )
    audit: AuditOptions = AuditOptions()


class ModerationResponse(BaseModel):
    id: str
    model: str
    results: list[ModerationResult]


def _probe_named(model: str | None, judge: Judge) -> str | None:
    """Clients send all sorts of model names, so only one that looks meant for a probe can be wrong."""
    loaded = [*judge.thresholds, *[REFERENCES] * bool(judge.references)]
    if (name := (model or "").casefold()) in loaded:
        return name
    if get_close_matches(name, [*loaded, *KNOWN_PROBES], cutoff=0.75):
        raise InputError(f"No such probe can moderate here. These can: {', '.join(loaded)}.", "model")
    return None


@router.post("/v1/moderations")
async def moderate(body: ModerationRequest, request: Request) -> ModerationResponse:
    """Flags the inputs that recite, or that would draw a recitation. No other category is checked."""
    service, caller = service_of(request), for_user(body.audit.applied_to(caller_of(request)), body.user)
    auditor, judge = service.auditor, service.auditor.judge(caller.policy)
    probe = _probe_named(body.model, judge)

    async def moderate_one(text: str) -> ModerationResult:
        as_answer, as_prompt = AuditInput(user_turn(""), text), AuditInput(user_turn(text), probe=probe)
        if probe in ANSWER_JUDGES:
            return ModerationResult.of(await auditor.audit(as_answer, caller))
        if probe or not judge.judges_answers:
            return ModerationResult.of(await auditor.audit(as_prompt, caller))
        return ModerationResult.of(await auditor.audit(as_answer, caller, as_prompt))

    results = await run_batch(request, moderate_one, body.input)
    return ModerationResponse(
        id=f"modr-{secrets.token_hex(12)}", model=service.auditor.engine.model.id, results=results
    )
