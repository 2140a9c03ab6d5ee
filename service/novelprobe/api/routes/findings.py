"""The record of flagged answers. A key sees and marks its own, and an admin key all."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import JSONResponse, Response, StreamingResponse

from novelprobe.api.errors import report
from novelprobe.api.service import caller_of, service_of
from novelprobe.serving.findings.filters import Filters
from novelprobe.serving.findings.reader import NoFindingError
from novelprobe.serving.findings.record import Finding, Mark
from novelprobe.serving.findings.thresholds import KEPT_DAYS, Thresholds

router = APIRouter(tags=["Findings"])

JSON_LINES = "application/x-ndjson"


class ListQuery(Filters):
    limit: int = Field(100, ge=1, le=1000)


class ThresholdsQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: str | None = Field(None, description="A key's name")
    offline: bool = False
    days: int = Field(KEPT_DAYS, ge=1, le=KEPT_DAYS, description="Whole days in UTC, of which today is one")


class MarkRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mark: Mark | None = Field(description="`right` if the answer really was memorized. Null clears the mark")


class FindingList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Finding]
    has_more: bool = Field(description="Send the last id as `after` for the next page")
    admin: bool = Field(description="This key sees the findings of every key")
    keep_text_seconds: int


@router.get("/v1/findings")
async def list_findings(query: Annotated[ListQuery, Query()], request: Request) -> FindingList:
    """Flagged answers, newest first."""
    service, caller = service_of(request), caller_of(request)
    async with service.auditor.findings.read(caller, query.key) as reader:
        found = await reader.newest(query, query.limit + 1)
    return FindingList(
        data=found[: query.limit],
        has_more=len(found) > query.limit,
        admin=caller.admin,
        keep_text_seconds=service.settings.keep_text_seconds,
    )


@router.post("/v1/findings/{finding_id}/mark", response_model=Finding)
async def mark_finding(finding_id: str, body: MarkRequest, request: Request) -> Finding | Response:
    """Says whether a finding was right. Newer findings do not push out a marked one."""
    auditor = service_of(request).auditor
    try:
        async with auditor.findings.read(caller_of(request)) as reader:
            return await reader.mark(finding_id, body.mark)
    except NoFindingError as error:
        return JSONResponse(report(error, auditor.metrics).model_dump(), 404)


@router.get("/v1/findings/thresholds")
async def other_thresholds(query: Annotated[ThresholdsQuery, Query()], request: Request) -> Thresholds:
    """How many answers each threshold would have flagged, counting those that left no finding."""
    async with service_of(request).auditor.findings.read(caller_of(request), query.key) as reader:
        return await reader.thresholds(query.days, query.offline)


@router.get(
    "/v1/findings/export", response_class=StreamingResponse, responses={200: {"content": {JSON_LINES: {}}}}
)
async def export_findings(query: Annotated[Filters, Query()], request: Request) -> StreamingResponse:
    """The marked findings, one on each line, for `novelprobe evaluate --experiment findings`."""
    async with service_of(request).auditor.findings.read(caller_of(request), query.key) as reader:
        findings = await reader.export(query)
    return StreamingResponse(
        (finding.model_dump_json() + "\n" async for finding in findings),
        media_type=JSON_LINES,
        headers={"content-disposition": 'attachment; filename="findings.jsonl"'},
    )
