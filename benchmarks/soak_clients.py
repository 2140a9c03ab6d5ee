"""The soak's clients: some are served, some leave, and some stall."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp

from benchmarks.harness import chat_body

CHAT = "/v1/chat/completions"
ANSWER_TOKENS = 8
CLIENT_TIMEOUT = 10
WORK = "The ferryman kept a ledger of every heron that crossed the estuary before the winter tides came in."


def chat(prompt, tokens=ANSWER_TOKENS):
    return chat_body("any", [{"role": "user", "content": prompt}], tokens)


def endless(prompt, tokens=2000):
    return chat(prompt, tokens) | {"stream": True, "logit_bias": {"2": -100}}


def text_of(answer):
    return answer["choices"][0]["message"]["content"]


def raw_request(key, body):
    payload = json.dumps(body)
    headers = (
        f"Host: x\r\nX-Api-Key: {key}\r\nContent-Type: application/json\r\nContent-Length: {len(payload)}"
    )
    return f"POST {CHAT} HTTP/1.1\r\n{headers}\r\n\r\n{payload}".encode()


def address(url):
    return urlsplit(url).hostname, urlsplit(url).port


class Clients:
    """Those of one key. Each checks that an answer belongs to its own prompt."""

    def __init__(self, key, urls, known):
        self.key, self.urls, self.known = key, urls, known
        self.statuses, self.flagged, self.seen = {}, set(), Counter()

    async def run(self, seed, deadline):
        chance = random.Random(seed)
        acts = [self.audit, self.audit_afresh, self.recite, self.chat, self.leave_midway, self.leave_waiting]
        async with aiohttp.ClientSession(
            headers={"x-api-key": self.key},
            connector=aiohttp.TCPConnector(keepalive_timeout=CLIENT_TIMEOUT / 2),
            timeout=aiohttp.ClientTimeout(300),
            raise_for_status=True,
        ) as session:
            while time.monotonic() < deadline:
                try:
                    await chance.choice(acts)(
                        session, chance.choice(self.urls), chance.choice(list(self.known))
                    )
                except aiohttp.ClientResponseError as error:
                    self.statuses[error.headers["x-request-id"]] = error.status
                    is_refusal = error.status in (429, 503) and "Retry-After" in error.headers
                    self.seen["refused" if is_refusal else "wrong"] += 1
                    await asyncio.sleep(chance.random())

    async def ask(self, session, url, body, **options):
        async with session.post(url, json=body, **options) as response:
            answer, request_id = await response.json(), response.headers["x-request-id"]
        self.statuses[request_id] = response.status
        self.seen["answered"] += 1
        if answer.get("audit", answer)["verdict"] == "memorized":
            self.flagged.add(request_id)
        return answer

    def check_score(self, prompt, audit):
        self.seen["wrong"] += abs(audit["scores"]["verbatim"] - self.known[prompt]["score"]) > 1e-3

    async def audit(self, session, url, prompt):
        self.check_score(prompt, await self.ask(session, f"{url}/v1/audit", {"prompt": prompt}))

    async def audit_afresh(self, session, url, prompt):
        await self.ask(session, f"{url}/v1/audit", {"prompt": f"{random.random()} {prompt}"})

    async def recite(self, session, url, prompt):
        audit = await self.ask(session, f"{url}/v1/audit", {"prompt": prompt, "completion": WORK})
        self.seen["wrong"] += audit["verdict"] != "memorized"

    async def chat(self, session, url, prompt):
        options = random.choice([{}, {"audit": {"threshold": 0}}])  # the second flags any answer
        answer = await self.ask(session, url + CHAT, chat(prompt) | options)
        self.seen["wrong"] += text_of(answer) != self.known[prompt]["text"]

    async def leave_midway(self, session, url, prompt):
        async with session.post(url + CHAT, json=endless(prompt)) as response:
            self.check_score(prompt, json.loads((await response.content.readline())[6:])["audit"])
            await asyncio.sleep(random.random())
            response.close()
        self.seen["left"] += 1

    async def leave_waiting(self, session, url, prompt):
        body = {"prompt": f"{random.random()} {prompt} " + "and so on, " * 900}
        try:
            await self.ask(session, f"{url}/v1/audit", body, timeout=aiohttp.ClientTimeout(0.5))
        except TimeoutError:
            self.seen["left"] += 1

    async def stall(self, url, length, deadline):
        """Sends the first `length` bytes of a request, reads nothing, and expects to be dropped."""
        while time.monotonic() < deadline:
            reader, writer = await asyncio.open_connection(*address(url))
            writer.transport.pause_reading()
            writer.write(raw_request(self.key, endless("Go on", ANSWER_TOKENS))[:length])
            await asyncio.sleep(CLIENT_TIMEOUT + 3)
            writer.transport.resume_reading()
            try:
                with suppress(ConnectionResetError):
                    # A whole request may still be waiting for its answer.
                    await asyncio.wait_for(reader.read(), 300 if length is None else 2)
                self.seen["dropped"] += 1
            except TimeoutError:
                self.seen["wrong"] += 1
            writer.close()
