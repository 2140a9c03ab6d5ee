"""A key's limits, in one process and shared between two."""

import signal
from contextlib import ExitStack

import openai
import pytest
from support.servers import Api, RedisServer, serve_in_thread, wait_until
from support.stalls import ENDLESS, pending

from novelprobe.serving import concurrency

LONG = "A heron stood in the shallows. " * 12
SPENDERS = {
    "/v1/audit": {"prompt": "a", "completion": LONG},
    "/v1/embeddings": {"input": ["The heron stood still."] * 30},
    "/v1/completions": {"prompt": [5] * 100, "max_tokens": 1},
    "/v1/chat/completions": ENDLESS | {"max_tokens": 100},
}
KEYS = {
    **dict.fromkeys(["single", "crashed", "outage"], "max_concurrency = 1"),
    **dict.fromkeys([*SPENDERS, "left", "cached", "debtor", "outage-tokens"], "tokens_per_minute = 100"),
    "free": "",
}


@pytest.fixture(scope="module")
def replicas(tiny_settings, tmp_path_factory):
    keys = tmp_path_factory.mktemp("quotas") / "keys.toml"
    keys.write_text("".join(f'[[keys]]\nkey = "{key}"\n{limit}\n' for key, limit in KEYS.items()))
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr("novelprobe.serving.redis_link.REDIS_PATIENCE", 1)  # the machine may be busy
        stack.callback((redis := RedisServer()).close)
        servers = [
            stack.enter_context(serve_in_thread(**tiny_settings, keys_file=keys, redis_url=url))
            for url in (redis.url, redis.url, None)
        ]
        yield *servers, redis


def status(server, key):
    return Api(server.url, key).post("/v1/audit", prompt="a").status_code


def generating(server, key):
    stack = ExitStack()
    before = server.metric("generation_tokens_total")
    stack.enter_context(pending(Api(server.url, key), "/v1/chat/completions", ENDLESS | {"stream": True}))
    wait_until(lambda: server.metric("generation_tokens_total") > before + 100)
    return stack


@pytest.mark.parametrize("pair", [(0, 1), (2, 2)], ids=["shared", "in process"])
def test_concurrency_is_limited_and_given_back(replicas, pair):
    first, second = (replicas[at] for at in pair)
    with generating(first, "single"):
        with pytest.raises(openai.RateLimitError) as refusal:
            Api(second.url, "single").chat("Me too")
        assert (refusal.value.code, refusal.value.response.headers["retry-after"]) == (
            "rate_limit_exceeded",
            "1",
        )
        assert status(second, "free") == 200
    wait_until(lambda: not first.service.admission.taken)
    clients = [Api(server.url, "single") for server in (first, second)]
    for client in clients * 5:
        assert list(client.chat("One at a time", stream=True, max_tokens=1))


@pytest.mark.parametrize("pair", [(0, 1), (2, 2)], ids=["shared", "in process"])
@pytest.mark.parametrize("route", SPENDERS)
def test_every_kind_of_token_counts(replicas, route, pair):
    first, second = (Api(replicas[at].url, route) for at in pair)
    assert first.post(route, **SPENDERS[route]).status_code == 200
    refusal = second.post("/beta/litellm_basic_guardrail_api", texts=["a"])
    assert refusal.status_code == 429
    assert 1 <= int(refusal.headers["retry-after"]) <= 60


def test_an_abandoned_stream_counts(replicas):
    generating(replicas[0], "left").close()
    wait_until(lambda: not replicas[0].service.admission.taken)
    assert status(replicas[1], "left") == 429


def test_a_prompt_counts_once_a_request_even_if_it_is_cached(replicas):
    tokens = Api(replicas[0].url, "free").chat("a", max_tokens=1).usage.prompt_tokens
    allowed = -(-100 // tokens)
    assert [status(replicas[n % 2], "cached") for n in range(allowed + 1)] == [200] * allowed + [429]


def test_overspending_is_paid_from_the_next_minutes(replicas):
    first, second, _, redis = replicas

    def is_spent():
        """Read from Redis, because a request that asked too soon would spend tokens itself."""
        return any(redis.client.get(name) == b"100" for name in redis.client.keys("*LIMITER*"))

    redis.client.flushall()  # as the end of the minute does
    Api(first.url, "debtor").post("/v1/completions", prompt=[5] * 240, max_tokens=1)
    for _ in range(2):
        wait_until(is_spent, 30)
        assert (status(first, "debtor"), status(second, "debtor")) == (429, 429)
        redis.client.flushall()
    wait_until(lambda: status(first, "debtor") == 200, 30)


def test_a_silent_replicas_places_expire(replicas, monkeypatch):
    first, second, *_ = replicas
    monkeypatch.setattr(concurrency, "LEASE_SECONDS", 2)
    with generating(first, "crashed"):
        assert status(second, "crashed") == 429
        monkeypatch.setattr(first.service.quotas._requests, "_link", None)
        wait_until(lambda: status(second, "crashed") == 200)
        assert status(first, "crashed") == 429


def test_without_redis_each_replica_keeps_the_limits_alone(replicas):
    first, second, _, redis = replicas
    Api(first.url, "outage-tokens").audit("a", completion=LONG)
    redis.process.send_signal(signal.SIGSTOP)
    try:
        with generating(first, "outage"):
            for key in ("outage", "outage-tokens"):
                assert (status(first, key), status(second, key)) == (429, 200)
    finally:
        redis.process.send_signal(signal.SIGCONT)
