"""One key's load does not refuse or stall another's requests."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.servers import Api, serve_in_thread, wait_until
from support.stalls import ENDLESS, pending

from novelprobe.errors import QueueFullError
from novelprobe.serving.admission import Admission

PLACES = 8


def admit(admission, held, scope, places):
    try:
        with ExitStack() as request:
            request.enter_context(admission.enter(scope))
            request.enter_context(admission.widen(scope, places))
            held.push(request.pop_all())
    except QueueFullError:
        return 0
    return min(places, PLACES)


@given(st.lists(st.tuples(st.sampled_from("aaabcde"), st.integers(1, 10)), max_size=40))
def test_one_keys_flood_never_counts_against_the_others(requests):
    admission, taken = Admission(PLACES), dict.fromkeys("abcde", 0)
    with ExitStack() as held:
        for scope, places in requests:
            beside_the_flood = sum(taken.values()) - taken["a"] + min(places, PLACES)
            is_owed = not taken[scope] or (scope != "a" and beside_the_flood <= PLACES)
            taken[scope] += (given := admit(admission, held, scope, places))
            assert given or not is_owed
            assert max(taken.values()) <= PLACES
            assert admission.taken == sum(taken.values())
    assert admission.taken == 0


def test_many_flooding_keys_are_held_to_equal_shares():
    admission = Admission(PLACES)
    with ExitStack() as held:
        taken = [sum(admit(admission, held, scope, 1) for _ in range(20)) for scope in "abcdef"]
    assert taken == [8, 8, 5, 4, 3, 2]


def test_a_key_rests_after_heavy_work_only_while_another_is_active():
    async def rests(admission):
        share = admission.cpu_shares["a"]
        share.charge(60)
        waits = [asyncio.create_task(share.take_turn())]
        await admission.cpu_shares["b"].take_turn()
        await asyncio.sleep(0.01)
        return not waits[0].done()

    lone, shared = Admission(PLACES), Admission(PLACES)
    with lone.enter("a"), shared.enter("a"), shared.enter("b"):
        assert [asyncio.run(rests(each)) for each in (lone, shared)] == [False, True]


@pytest.fixture(scope="module")
def server(tiny_settings):
    with serve_in_thread(**tiny_settings, api_keys=["flood", "other"], max_queue=PLACES) as api:
        yield api


def test_another_key_is_served_while_one_fills_its_queue(server):
    flood, other = Api(server.url, "flood"), Api(server.url, "other")
    with pending(flood, "/v1/chat/completions", ENDLESS | {"n": 16}):
        wait_until(lambda: server.service.admission.taken == PLACES)
        assert flood.post("/v1/audit", prompt="One more").status_code == 503
        assert len(other.chat("And me?", n=PLACES, max_tokens=1).choices) == PLACES
    wait_until(lambda: not server.service.admission.taken)


def test_long_prompts_are_tokenized_within_the_queue_and_in_their_keys_own_thread(server):
    flood, other = Api(server.url, "flood"), Api(server.url, "other")
    tokenizer, gate, begun = server.service.auditor.engine.model.tokenizer, threading.Event(), []

    def encode(prompt, encode=tokenizer.encode):
        if str(prompt).startswith("flood"):
            begun.append(prompt)
            gate.wait(60)
        return encode(prompt)

    def complete(api, text):
        return api.post("/v1/completions", prompt=text + " " * 2000, max_tokens=1).status_code

    with mock.patch.object(tokenizer, "encode", encode), ThreadPoolExecutor(PLACES) as pool:
        waiting = [pool.submit(complete, flood, f"flood {n}") for n in range(PLACES)]
        wait_until(lambda: begun and server.service.admission.taken == PLACES)
        outcome = complete(flood, "flood again"), complete(other, "other"), len(begun)
        gate.set()
        assert [each.result() for each in waiting] == [200] * PLACES
    assert outcome == (503, 200, 1)
