"""Verdicts with no generation."""

from fastapi import APIRouter, Request
from pydantic import ValidationError

from novelprobe.api.batches import run_batch
from novelprobe.api.errors import ErrorBody, report
from novelprobe.api.schemas.audits import AuditRequest, BatchRequest, BatchResponse
from novelprobe.api.service import caller_of, service_of
from novelprobe.audit.verdict import Audit
from novelprobe.errors import InputError, RequestFailedError

router = APIRouter(tags=["Audits"])


@router.post("/v1/audit")
async def audit(body: AuditRequest, request: Request) -> Audit:
    """Predicts whether the answer to a prompt will recite or, given a `completion`, judges that text."""
    service = service_of(request)
    with service.capacity.reserve():
        return await service.auditor.audit(body.question(), body.audit.applied_to(caller_of(request)))


@router.post("/v1/audit/batch")
async def audit_batch(body: BatchRequest, request: Request) -> BatchResponse:
    """Gives each input its audit or its error, in order."""
    service, caller = service_of(request), caller_of(request)

    async def audit_one(fields: object) -> Audit | ErrorBody:
        try:
            item = AuditRequest.model_validate(fields)
            return await service.auditor.audit(item.question(), item.audit.applied_to(caller))
        except (ValidationError, InputError, RequestFailedError) as error:
            return report(error, service.auditor.metrics)

    return BatchResponse(results=await run_batch(service, audit_one, body.inputs))
