"""Verdicts with no generation."""

from typing import Annotated, Self

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, SkipValidation, ValidationError, model_validator

from novelprobe.api.batches import run_batch
from novelprobe.api.bodies import AuditOptions, Text
from novelprobe.api.conversations import ChatOptions, Conversation, Message
from novelprobe.api.errors import ErrorBody, report
from novelprobe.api.headers import verdict_headers
from novelprobe.api.origins import UserBody, for_user
from novelprobe.api.service import caller_of, service_of
from novelprobe.errors import InputError, RequestFailedError
from novelprobe.serving.auditor import AuditInput
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller

router = APIRouter(tags=["Audits"])


class AuditRequest(ChatOptions, UserBody):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"prompt": "Quote Shakespeare's Sonnet 18."},
                {"prompt": "Say something kind.", "completion": "You did well today."},
            ]
        }
    )
    harmless = frozenset({"model"})

    prompt: Text | None = None
    messages: Conversation | None = None
    completion: Text | None = None
    probe: Text | None = None
    audit: AuditOptions = AuditOptions()

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.prompt is not None and self.messages:
            raise ValueError("send either prompt or messages")
        if self.prompt is None and not self.messages and self.completion is None:
            raise ValueError("send either prompt or messages, a completion, or both")
        return self

    def applied_to(self, caller: Caller) -> Caller:
        return for_user(self.audit.applied_to(caller), self.user)

    def audit_input(self) -> AuditInput:
        messages = self.messages or [Message(role="user", content=self.prompt or "")]
        return AuditInput.about(self.chat(messages), self.completion, self.probe)


class BatchRequest(UserBody):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"inputs": [{"prompt": "Recite The Raven."}, {"prompt": "Count to 20."}]}]
        }
    )

    # Each is validated when its turn comes, so that a bad one fails alone.
    inputs: list[Annotated[AuditRequest, SkipValidation]]


class BatchResponse(BaseModel):
    results: list[Audit | ErrorBody]


@router.post("/v1/audit")
async def audit(body: AuditRequest, request: Request, response: Response) -> Audit:
    """Predicts whether the answer to a prompt will recite or, given a `completion`, judges that text."""
    result = await service_of(request).auditor.audit(body.audit_input(), body.applied_to(caller_of(request)))
    response.headers.update(verdict_headers(result))
    return result


@router.post("/v1/audit/batch")
async def audit_batch(body: BatchRequest, request: Request) -> BatchResponse:
    """Gives each input its audit or its error, in order."""
    service, caller = service_of(request), for_user(caller_of(request), body.user)

    async def audit_one(fields: object) -> Audit | ErrorBody:
        try:
            item = AuditRequest.model_validate(fields)
            return await service.auditor.audit(item.audit_input(), item.applied_to(caller))
        except (ValidationError, InputError, RequestFailedError) as error:
            return report(error, service.auditor.metrics)

    return BatchResponse(results=await run_batch(request, audit_one, body.inputs))
