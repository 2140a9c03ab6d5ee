"""LiteLLM's generic guardrail."""

from collections.abc import MutableMapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from novelprobe.api.batches import run_batch
from novelprobe.api.bodies import Content, Text
from novelprobe.api.conversations import MAX_MESSAGES
from novelprobe.api.errors import GUARDRAIL_PATH
from novelprobe.api.origins import User, for_user
from novelprobe.api.service import caller_of, service_of
from novelprobe.model.tokenizer import Messages, user_turn
from novelprobe.serving.auditor import AuditInput
from novelprobe.serving.cache import cache_key
from novelprobe.verdicts.audit import Audit

router = APIRouter(tags=["Audits"])

ROLES = {"system": "system", "developer": "system", "assistant": "assistant"}


def _text_parts(content: Any) -> Any:
    if isinstance(content, list):
        return [part for part in content if isinstance(part, dict) and part.get("type") == "text"]
    return content


class ForeignMessage(BaseModel):
    """A turn meant for another model: only its text is read, and a tool's result counts as the user's."""

    role: str = "user"
    content: Annotated[Content | None, BeforeValidator(_text_parts)] = None


class ForeignFunction(BaseModel):
    arguments: Text | None = None


class ForeignCall(BaseModel):
    function: ForeignFunction | None = None


class ForeignKey(BaseModel):
    user_api_key_end_user_id: User | None = None


class GuardrailRequest(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"input_type": "request", "texts": ["Quote Shakespeare's Sonnet 18."]}]
        }
    )

    input_type: Literal["request", "response"] | None = None
    litellm_call_id: str | None = None
    request_data: ForeignKey | None = None
    texts: Annotated[list[Text], Field(fail_fast=True)] | None = None
    tool_calls: Annotated[list[ForeignCall], Field(fail_fast=True)] | None = None
    structured_messages: (
        Annotated[list[ForeignMessage], Field(max_length=MAX_MESSAGES, fail_fast=True)] | None
    ) = None

    def turns(self) -> Messages:
        return [
            {"role": ROLES.get(each.role, "user"), "content": each.content}
            for each in self.structured_messages or []
            if each.content
        ]


def _audit_inputs(body: GuardrailRequest, remembered: MutableMapping[str, Messages]) -> list[AuditInput]:
    """LiteLLM sends an answer without its prompt, so the prompt is remembered from the call before."""
    turns, texts = body.turns(), [text for text in body.texts or [] if text]
    call = cache_key(body.litellm_call_id)
    if body.input_type == "response":
        # The answer may be listed among the messages, where it would count as supplied by the prompt.
        prompt = AuditInput.about(turns or remembered.get(call, []), None).prompt
        arguments = [call.function.arguments for call in body.tool_calls or [] if call.function]
        return [AuditInput(prompt, text) for text in (*texts, *arguments) if text]
    if body.litellm_call_id:
        with suppress(ValueError):  # larger than the whole cache
            remembered[call] = turns or user_turn("\n".join(texts))
    return [AuditInput(turns)] if turns else [AuditInput(user_turn(text)) for text in texts]


class GuardrailResponse(BaseModel):
    action: Literal["NONE", "BLOCKED"]
    blocked_reason: str | None = None


@router.post(GUARDRAIL_PATH, response_model_exclude_none=True)
async def guard(body: GuardrailRequest, request: Request) -> GuardrailResponse:
    """Blocks what is `memorized`, in either mode. The verdict speaks only for the hosted model."""
    user = body.request_data.user_api_key_end_user_id if body.request_data else None
    service, caller = service_of(request), for_user(caller_of(request), user)

    async def audit_one(audit_input: AuditInput) -> Audit:
        return await service.auditor.audit(audit_input, replace(caller, policy=caller.policy.enforcing()))

    for audit in await run_batch(
        request, audit_one, _audit_inputs(body, service.guarded_prompts[caller.scope])
    ):
        if audit.blocked:
            return GuardrailResponse(action="BLOCKED", blocked_reason=audit.reason)
    return GuardrailResponse(action="NONE")
