import asyncio
import random
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from novelprobe.serving.findings import Findings
from novelprobe.serving.findings.filters import Filters
from novelprobe.settings import Settings
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller, Origin

FLAGGED = Audit.of_prompt("model", {"verbatim": 0.9}, "verbatim", 0.5, cached=False)
ADMIN = Caller(name="root", admin=True)


def add(findings, number, start):
    """Findings are a minute apart, so that a listing can stop before a stream's end."""
    chance = random.Random(number)
    origin = Origin(str(number), user=chance.choice(["ann", "bob"]), offline=chance.random() < 0.1)
    with mock.patch("novelprobe.serving.findings.record.datetime") as clock:
        clock.now.return_value = start + timedelta(minutes=number)
        findings.add(FLAGGED, Caller(name=chance.choice("aaab"), origin=origin), "", None)
    return origin.user


async def paged(findings, limit, **filters):
    found, after = [], None
    async with findings.read(ADMIN) as reader:
        while page := await reader.newest(Filters(after=after, **filters), limit):
            found, after = found + page, page[-1].id
    return [int(each.request_id) for each in found]


@pytest.mark.parametrize("shared", [False, True])
def test_pages_hold_each_finding_once_and_in_order(shared, redis_server):
    async def check():
        settings = Settings(redis_url=redis_server.url if shared else None)
        start, late = datetime.now(UTC) - timedelta(days=1), Findings(settings)
        findings = Findings(settings) if shared else late
        users = {number: add(findings, number, start) for number in range(450, 900)}
        if shared:
            # Another replica stores older findings later, as it does after an outage.
            await paged(findings, 1000)
            users |= {number: add(late, number, start) for number in range(450)}
            await late.close()
        expected = sorted(users, reverse=True)
        assert await paged(findings, 70) == expected
        assert await paged(findings, 70, user="ann") == [each for each in expected if users[each] == "ann"]
        assert await paged(findings, 70, since=start + timedelta(minutes=500)) == expected[:400]
        await findings.close()

    asyncio.run(check())
