"""Who a request is for, so that an operator can trace it."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from novelprobe.api.bodies import Body
from novelprobe.verdicts.policy import Caller

MAX_USER_CHARACTERS = 256


def _label(value: Any) -> str:
    # It leaves the answer as it is, so an odd one is no reason to refuse a request.
    return str(value)[:MAX_USER_CHARACTERS].encode(errors="replace").decode()


User = Annotated[str, BeforeValidator(_label)]


def for_user(caller: Caller, user: str | None) -> Caller:
    return replace(caller, origin=replace(caller.origin, user=user)) if user else caller


class UserBody(Body):
    user: User | None = Field(None, description="Your name for the end user, which findings record")
