"""Failures whose message is written for the user."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class NovelProbeError(Exception):
    """The message names the cause and holds no prompt or answer text."""

    code = "novelprobe_error"


class InputError(NovelProbeError):
    """A request, option or file is at fault; retrying it will not help."""

    code = "invalid_request"

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class TooLongError(InputError):
    code = "context_length_exceeded"


class OverloadedError(NovelProbeError):
    code = "overloaded"


class QueueFullError(OverloadedError):
    pass


class RateLimitError(NovelProbeError):
    """A key is at one of its own limits."""

    code = "rate_limit_exceeded"

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RequestFailedError(NovelProbeError):
    """The model or a probe failed on one request; the engine goes on."""

    code = "audit_failed"

    def __init__(self, message: str = "The model failed on this request, so there is no verdict.") -> None:
        super().__init__(message)


class EngineDeadError(NovelProbeError):
    code = "engine_dead"


def first_problem(error: ValidationError) -> str:
    """Where and what, without the value, which may be a secret."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
