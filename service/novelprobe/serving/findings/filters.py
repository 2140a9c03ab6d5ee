"""Which findings a listing asks for."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from novelprobe.serving.findings.record import Finding, Mark

Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter would otherwise match everything

    since: Time | None = Field(None, description="ISO 8601, in UTC if it has no zone, or Unix seconds")
    until: Time | None = Field(None, description="Likewise. The moment itself is left out")
    key: str | None = Field(None, description="A key's name")
    user: str | None = None
    request_id: str | None = None
    source: str | None = Field(None, description="Part of a reference's title, in any letter case")
    mark: Literal[Mark, "none"] | None = None
    offline: bool | None = None
    after: str | None = Field(None, pattern=r"^fnd_[0-9a-f]{24}$", description="The previous page's last id")

    def matches(self, finding: Finding) -> bool:
        """`key` has already chosen the streams that are read."""
        return (
            self.request_id in (None, finding.request_id)
            and self.user in (None, finding.user)
            and self.offline in (None, finding.offline)
            and self.mark in (None, finding.mark or "none")
            and (self.after is None or finding.id < self.after)
            and (self.since is None or finding.time >= self.since)
            and (self.until is None or finding.time < self.until)
            and (
                not self.source or any(self.source.casefold() in each.casefold() for each in finding.sources)
            )
        )
