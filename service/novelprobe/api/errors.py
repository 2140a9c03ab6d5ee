"""Every failure leaves as OpenAI's error object."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import structlog
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from novelprobe.api.service import service_of
from novelprobe.errors import (
    EngineDeadError,
    InputError,
    NovelProbeError,
    OverloadedError,
    QueueFullError,
    RateLimitError,
)
from novelprobe.serving.metrics import Metrics

log = structlog.get_logger()


class UnauthorizedError(NovelProbeError):
    code = "invalid_api_key"


class TooLargeError(InputError):
    code = "request_too_large"


class SlowBodyError(NovelProbeError):
    code = "body_timeout"


class TimedOutError(NovelProbeError):
    code = "request_timeout"


GUARDRAIL_PATH = "/beta/litellm_basic_guardrail_api"
STATUSES = {
    UnauthorizedError: 401,
    TooLargeError: 413,
    InputError: 400,
    SlowBodyError: 408,
    RateLimitError: 429,
    OverloadedError: 503,
    EngineDeadError: 503,
    TimedOutError: 504,
}
ROUTING_ERRORS = {
    404: (
        "There is no such route. A client's base URL ends in /v1, and /docs lists the routes.",
        "not_found",
    ),
    405: ("This route does not take that method.", "method_not_allowed"),
}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: ErrorDetail


def status_of(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    if isinstance(error, RequestValidationError | ValidationError):
        return 400
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)


def report(error: Exception, metrics: Metrics) -> ErrorBody:
    """Counts the error, and words it for the client."""
    if isinstance(error, RequestValidationError | ValidationError):
        error = _first_problem(error.errors())
    if isinstance(error, NovelProbeError):
        message, code = str(error), error.code
    elif isinstance(error, HTTPException):
        message, code = ROUTING_ERRORS.get(error.status_code, (error.detail, InputError.code))
    else:
        log.error("A request failed unexpectedly", exc_info=error)
        message, code = "The server failed on this request. Its log has the cause.", "internal_error"
    metrics.count_error(code)
    kind = "invalid_request_error" if status_of(error) < 500 else "server_error"
    return ErrorBody(
        error=ErrorDetail(message=message, type=kind, param=getattr(error, "param", None), code=code)
    )


def error_response(error: Exception, metrics: Metrics, path: str = "") -> Response:
    status = status_of(error)
    headers = error.headers if isinstance(error, HTTPException) else HEADERS.get(status)
    if isinstance(error, RateLimitError):
        headers = {"Retry-After": str(error.retry_after)}
    elif path == GUARDRAIL_PATH and isinstance(error, QueueFullError | TimedOutError):
        status = 429  # LiteLLM can be set to pass text unjudged on a 503 or 504, and users can cause these
    return Response(json.dumps(report(error, metrics).model_dump()), status, headers, "application/json")


async def handle_error(request: Request, error: Exception) -> Response:
    return error_response(error, service_of(request).auditor.metrics)


def _first_problem(problems: Sequence[Mapping[str, Any]]) -> InputError:
    problem = problems[0]
    if problem["type"] == "json_invalid":
        return InputError(f"The body is not valid JSON: {problem['ctx']['error']}.")
    if isinstance(problem.get("input"), bytes):
        return InputError("Send the body as JSON, with the header Content-Type: application/json.")
    param = (
        ".".join(str(part) for part in problem["loc"] if part != "body")
        .encode(errors="replace")
        .decode()[:200]
    )
    cause = "this parameter is not supported" if problem["type"] == "extra_forbidden" else problem["msg"]
    return InputError(f"{param or 'body'}: {cause.removeprefix('Value error, ')}.", param or None)
