import json
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from structlog.testing import capture_logs
from support.models import save_probe
from support.servers import serve_in_process, serve_in_thread, streamed_text, wait_until
from support.stalls import ENDLESS, pending

ROUTES = {
    "/v1/audit": {"prompt": "a"},
    "/v1/audit/batch": {"inputs": [{"prompt": "a"}]},
    "/v1/chat/completions": ENDLESS,
    "/v1/completions": {"prompt": "a"},
    "/v1/moderations": {"input": "a"},
    "/beta/litellm_basic_guardrail_api": {"texts": ["a"]},
}


def is_idle(api):
    gauges = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
    return not any(map(api.metric, gauges)) and not api.service.admission.taken


@pytest.mark.parametrize("stream", [True, False])
def test_work_stops_when_the_client_leaves(tiny, stream):
    before = tiny.metric("decode_tokens_total")
    with pending(tiny, "/v1/chat/completions", ENDLESS | {"stream": stream}):
        wait_until(lambda: tiny.metric("decode_tokens_total") > before)
    wait_until(lambda: is_idle(tiny))
    assert tiny.metric("decode_tokens_total") - before < 2000


def test_queued_request_of_a_departed_client_is_never_run(tiny_settings):
    with serve_in_thread(**tiny_settings | {"engine_args": {"max_num_batched_tokens": 4}}) as api:
        with pending(api, "/v1/chat/completions", ENDLESS | {"n": 2}):
            wait_until(lambda: api.metric("time_to_first_token_seconds_count") == 2)
            prefilled = api.metric("prefill_tokens_total")
            with pending(api, "/v1/completions", {"prompt": "queued behind both seats"}):
                wait_until(lambda: api.metric("num_requests_waiting"))
            wait_until(lambda: api.metric("requests_aborted_total"))
            assert api.audit("A verdict needs no seat")["verdict"]
            prefilled_by_verdict = api.metric("prefill_tokens_total")
        wait_until(lambda: is_idle(api))
        assert api.metric("prefill_tokens_total") == prefilled_by_verdict > prefilled


def test_full_queue_refuses_at_once_on_every_route(tiny_settings):
    with serve_in_thread(**tiny_settings, max_queue=1) as api:
        with pending(api, "/v1/chat/completions", ENDLESS):
            wait_until(lambda: api.service.admission.taken)
            for path, body in ROUTES.items():
                response = api.post(path, **body)
                status = 429 if "litellm" in path else 503  # a guardrail may fail open on 503
                assert (response.status_code, response.headers["retry-after"]) == (status, "1")
        wait_until(lambda: api.post("/v1/audit", prompt="a").status_code == 200)


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize("chunked", [True, False])
def test_large_body_is_refused(tiny, path, chunked):
    body = b" " * (5 << 20)
    response = tiny.http.post(path, content=iter([body]) if chunked else body)
    assert response.status_code == 413
    assert "4194304" in response.json()["error"]["message"]


@pytest.mark.parametrize(("method", "path"), [("GET", "/v1/models"), ("POST", "/healthz")])
def test_a_request_that_takes_no_place_in_the_queue_may_have_only_a_small_body(tiny, method, path):
    assert tiny.http.request(method, path, content=b" " * 20_000).status_code == 413


def test_large_batch_is_refused_before_any_model_work(tiny):
    before, texts = tiny.metric("prefill_tokens_total"), ["never run"] * 1001
    assert tiny.post("/v1/audit/batch", inputs=[{"prompt": text} for text in texts]).status_code == 413
    assert tiny.post("/v1/moderations", input=texts).status_code == 413
    assert tiny.post("/beta/litellm_basic_guardrail_api", texts=texts).status_code == 413
    assert tiny.metric("prefill_tokens_total") == before


def test_failing_probe_gives_an_error_and_never_a_verdict(tiny_settings, monkeypatch):
    with serve_in_thread(**tiny_settings) as api:
        probes = api.service.auditor.probes
        stream = api.chat("Fail midway", stream=True, max_tokens=4000, logit_bias={"2": -100})
        monkeypatch.setattr(probes.watch, "read", lambda states: 1 / 0)
        with pytest.raises(openai.APIError, match="watch probe failed"):
            list(stream)
        assert api.audit("Prompts still work")["verdict"] == "novel"
        monkeypatch.setattr(probes.prompt[0], "read", lambda states: states[:, 0, 0] * float("nan"))
        for path in ("/v1/audit", "/v1/completions", "/v1/moderations"):
            response = api.post(path, **ROUTES[path])
            assert (response.status_code, response.json()["error"]["code"]) == (500, "audit_failed")
        assert api.metric("errors_total", code="audit_failed") == 4
        assert api.http.get("/healthz").status_code == 200


def test_dead_engine_fails_waiting_requests_and_health(tiny_settings, monkeypatch):
    with serve_in_thread(**tiny_settings) as api, ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.post, "/v1/chat/completions", **ENDLESS)
        wait_until(lambda: api.metric("num_requests_running"))
        monkeypatch.setattr(api.service.auditor.engine._scheduler, "schedule", lambda: 1 / 0)
        assert waiting.result().json()["error"]["code"] == "engine_dead"
        assert api.post("/v1/audit", prompt="later").status_code == 503
        assert [api.http.get(path).status_code for path in ("/healthz", "/readyz")] == [503, 503]


@pytest.mark.parametrize("fault", ["stopped", "paused"])
def test_redis_outage_is_a_miss_and_heals(tiny_settings, redis_server, fault):
    with serve_in_thread(**tiny_settings, redis_url=redis_server.url) as api, capture_logs() as logs:
        score = api.audit("Remember me")["score"]
        redis_server.close() if fault == "stopped" else redis_server.process.send_signal(signal.SIGSTOP)
        for _ in range(5):
            assert api.audit("Remember me")["score"] == pytest.approx(score, abs=1e-4)
        assert api.metric("cache_up") == 0
        time.sleep(1.2)
        redis_server.start() if fault == "stopped" else redis_server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: api.audit("Remember me")["cached"])
    assert [each["log_level"] for each in logs if "Redis" in each["event"]] == ["warning", "info"]


def test_junk_in_redis_is_a_miss(tiny_settings, redis_server):
    with serve_in_thread(**tiny_settings, redis_url=redis_server.url) as api:
        client, score = redis_server.client, api.audit("A private prompt")["score"]
        (key,) = client.keys("novelprobe:1:*")
        sound = client.get(key)
        assert b"private" not in key + sound
        for junk in (b"", b"0.0", sound[:-1], sound[:8] + bytes(4), None):
            client.delete(key)
            client.lpush(key, "a list") if junk is None else client.set(key, junk)
            audit = api.audit("A private prompt")
            assert (audit["cached"], audit["score"]) == (False, pytest.approx(score, abs=1e-4))
        assert api.audit("A private prompt")["cached"]


def test_process_reloads_logs_and_drains(tiny_model, tmp_path):
    save_probe(tmp_path, tiny_model)
    with serve_in_process(tmp_path / "log", "--model", tiny_model.id, NOVELPROBE_PROBE=str(tmp_path)) as api:
        first = api.post("/v1/audit", prompt="A secret recipe")
        api.http.get("/secret-path")

        save_probe(tmp_path, tiny_model, seed=7)
        stream = api.chat("Keep going", stream=True, max_tokens=2500, logit_bias={"2": -100})
        api.process.send_signal(signal.SIGHUP)
        wait_until(lambda: api.audit("A secret recipe")["score"] != first.json()["score"])

        api.process.send_signal(signal.SIGTERM)
        wait_until(lambda: api.http.get("/readyz").status_code == 503)
        chunks = list(stream)
        assert streamed_text(chunks)
        assert chunks[-1].choices[0].finish_reason == "length"
        assert api.process.wait(30) == 0

    lines = [json.loads(line) for line in api.log.read_text().splitlines()]
    assert first.headers["x-request-id"] in [line.get("request_id") for line in lines]
    assert "secret" not in api.log.read_text()


@pytest.mark.parametrize("loss", ["manifest", "bundle"])
def test_reload_that_would_lose_a_probe_keeps_the_old_ones(tiny_settings, tmp_path, loss):
    shutil.copytree(tiny_settings["probe"][0], tmp_path, dirs_exist_ok=True)
    with serve_in_thread(**tiny_settings | {"probe": [tmp_path]}) as api, capture_logs() as logs:
        shutil.rmtree(tmp_path / "watch") if loss == "bundle" else (tmp_path / "watch/manifest.json").unlink()
        api.server.reload_requested = True
        (line,) = wait_until(lambda: [each for each in logs if "Reload" in each["event"]])
        assert (line["log_level"], "watch" in line["cause"]) == ("error", True)
        assert api.chat("Still watched?").audit["probe"] == "watch"


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_numbers_fail_one_request(tiny_settings, monkeypatch, temperature):
    with serve_in_thread(**tiny_settings) as api:
        runner = api.service.auditor.engine._runner

        def spoil(chunks, forward=runner.forward):
            output = forward(chunks)
            output.logits[:, 7] = float("nan")
            return output

        with monkeypatch.context() as patch:
            patch.setattr(runner, "forward", spoil)
            response = api.post("/v1/completions", prompt="a", temperature=temperature)
        assert response.json()["error"]["code"] == "audit_failed"
        assert api.chat("And now?").choices[0].message.content
