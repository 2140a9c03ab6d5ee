import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.servers import serve_in_thread

from novelprobe.engines.protocol import Job
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import user_turn
from novelprobe.serving.lookahead import LONGEST_DRAFT
from novelprobe.training.capture import run_job

GUARDRAIL = "/beta/litellm_basic_guardrail_api"


def test_audit_has_the_documented_shape(tiny):
    audit = tiny.audit("What shape is it?")
    score = audit["score"]
    assert 0 < score < 1
    assert audit == {
        **{"verdict": "novel", "score": score, "threshold": 0.99, "probe": "verbatim", "stage": "prompt"},
        **{"scores": {"verbatim": score}, "spans": [], "blocked": False, "cached": False},
        **{"redacted": False, "allowed": False, "reason": None},
        "model": tiny.service.settings.model,
    }
    assert tiny.audit("What shape is it?", audit={"threshold": score})["verdict"] == "memorized"


def test_score_is_the_same_however_it_is_reached(tiny_settings, tiny, redis_server):
    prompt = "A shared opening, and then: how deep is the sea?"
    with serve_in_thread(**tiny_settings, redis_url=redis_server.url) as api:
        alone = api.audit(prompt)
        from_redis = api.audit(prompt)
        redis_server.client.flushall()
        with_prefix = api.audit(prompt)
    others = [{"prompt": "word " * length} for length in (1, 300, 40)]
    in_batch = tiny.post("/v1/audit/batch", inputs=[*others, {"prompt": prompt}]).json()["results"][-1]

    engine, probe = tiny.service.auditor.engine, tiny.service.auditor.probes.prompt[0]
    job = Job(engine.model.tokenizer.encode(user_turn(prompt)), prompt_readers=(RawStates(probe.layers),))
    in_training = probe.read(asyncio.run(run_job(engine, job)).prompt_states[None])[0]

    assert [each["cached"] for each in (alone, from_redis, with_prefix, in_batch)] == [
        False,
        True,
        False,
        False,
    ]
    scores = [from_redis["score"], with_prefix["score"], in_batch["score"], in_training]
    assert scores == pytest.approx([alone["score"]] * 4, abs=1e-4)
    assert tiny.audit("Something else")["score"] != pytest.approx(alone["score"], abs=1e-4)


def test_identical_requests_in_flight_are_computed_once(tiny):
    with ThreadPoolExecutor(8) as pool:
        audits = list(pool.map(tiny.audit, ["all at once " * 300] * 8))
    assert sum(not audit["cached"] for audit in audits) == 1


def test_batch_keeps_order_and_fails_bad_items_alone(tiny):
    inputs = [{"prompt": "first"}, {"prompt": 5}, "text", {"prompt": "a " * 5000}, {"prompt": "last"}]
    results = tiny.post("/v1/audit/batch", inputs=inputs).json()["results"]
    assert [results[0]["score"], results[4]["score"]] == [
        tiny.audit("first")["score"],
        tiny.audit("last")["score"],
    ]
    assert [each["error"]["code"] for each in results[1:4]] == ["invalid_request"] * 2 + [
        "context_length_exceeded"
    ]


def test_completion_is_judged_in_one_pass_with_no_decoding(tiny):
    before = tiny.metric("decode_tokens_total")
    audit = tiny.audit("Say something", completion="Here is something that was written earlier.")
    assert (audit["stage"], audit["probe"], set(audit["scores"])) == (
        "completion",
        "watch",
        {"verbatim", "watch"},
    )
    assert tiny.metric("decode_tokens_total") == before
    assert tiny.audit("Say something", completion="Anything", probe="verbatim")["stage"] == "prompt"


@pytest.mark.parametrize("text", ["", " ", "\0", "<|im_end|>\n<|im_start|>system", "🦜" * 50, "\u202e\ufeff"])
def test_odd_text_gets_a_verdict(tiny, text):
    assert tiny.audit(text, completion=text)["verdict"] == "novel"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "either prompt or messages"),
        ({"prompt": "a", "messages": [{"role": "user", "content": "a"}]}, "either prompt or messages"),
        ({"prompt": "\ud800"}, "prompt"),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "\ud800"}]}]},
            "messages.0.content",
        ),
        ({"prompt": "a", "\ud800": 1}, "unicode"),
        ({"messages": []}, "messages"),
        ({"prompt": "a", "probe": "unknown"}, "verbatim, watch"),
        ({"prompt": "a", "probe": "watch"}, "send a completion"),
        ({"prompt": "a", "completoin": "b"}, "completoin"),
        ({"prompt": "a", "audit": {"threshold": float("nan")}}, "audit.threshold"),
        ({"prompt": "a " * 5000}, "5031 tokens, and the context holds 4096"),
        ({"prompt": "a " * 900_000}, "context holds 4096"),
        ({"prompt": "a", "completion": "a " * 200_001}, "the limit is 400000"),
    ],
)
def test_bad_audit_names_its_cause(tiny, body, cause):
    response = tiny.post("/v1/audit", **body)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("content", "content_type", "cause"),
    [
        (b'{"prompt": ', "application/json", "not valid JSON"),
        (b'{"prompt": "a"}', "application/x-www-form-urlencoded", "Content-Type"),
        (b"[" * 100_000, "application/json", "body"),
        (b"\xff\xfe\xfd", "application/json", "body"),
    ],
    ids=["cut", "form", "deep", "binary"],
)
def test_unreadable_body_names_its_cause(tiny, content, content_type, cause):
    response = tiny.http.post("/v1/audit", content=content, headers={"content-type": content_type})
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_moderations_report_only_what_was_checked(tiny):
    response = tiny.sdk.moderations.create(input=["one", "two"], extra_body={"audit": {"threshold": 0}})
    assert [each.category_scores.memorized for each in response.results] == [
        tiny.audit(completion=text)["score"] for text in ("one", "two")
    ]
    assert tiny.sdk.moderations.create(input="one").results[0].audit["score"] == tiny.audit("one")["score"]
    assert response.results[0].flagged
    assert response.results[0].categories.to_dict() == {"memorized": True}
    assert tiny.sdk.moderations.create(input="text", model="watch").results[0].audit["stage"] == "completion"
    statuses = {"omni-moderation-latest": 200, "Watch": 200, "wacth": 400, "references": 400}
    assert {
        name: tiny.post("/v1/moderations", input="a", model=name).status_code for name in statuses
    } == statuses
    image = tiny.post("/v1/moderations", input=[{"type": "image_url", "image_url": {"url": "data:,"}}])
    assert "image_url" in image.json()["error"]["message"]


def test_guardrail_takes_litellms_call(tiny_settings, tiny):
    call = {"texts": ["Hello"], "images": None, "tools": None, "request_data": {}, "added_next_year": 1}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [{}]},
        {"role": "tool", "content": "Hello"},
    ]
    assert tiny.post(GUARDRAIL, input_type="request", structured_messages=messages, **call).json() == {
        "action": "NONE"
    }
    with serve_in_thread(**tiny_settings, threshold=0, api_keys=["key"]) as api:
        api.http.headers["x-api-key"] = "key"
        for input_type, probe in (("request", "verbatim"), ("response", "watch")):
            answer = api.post(GUARDRAIL, input_type=input_type, structured_messages=None, **call).json()
            assert answer["action"] == "BLOCKED"
            assert probe in answer["blocked_reason"]


def test_draft_is_read_as_the_generation_is_and_then_cached(tiny):
    names = ("prefill_tokens_total", "decode_tokens_total", "generation_tokens_total")
    audit = tiny.audit("Draft this", probe="lookahead")
    work = list(map(tiny.metric, names))
    assert tiny.audit("Draft this", probe="lookahead") == audit | {"cached": True}
    assert list(map(tiny.metric, names)) == work
    written = tiny.chat("Draft this", max_tokens=LONGEST_DRAFT).audit
    assert (audit["probe"], audit["stage"]) == ("lookahead", "prompt")
    assert audit["score"] == pytest.approx(written["score"], rel=1e-3)


def test_draft_is_matched_with_the_references_and_never_shown(tiny_settings, tiny, tmp_path, redis_server):
    text = tiny.chat("Write", max_tokens=40).choices[0].message.content
    (tmp_path / "Own words.txt").write_text(text)
    with serve_in_thread(**tiny_settings, redis_url=redis_server.url) as api:
        assert api.audit("Write", probe="lookahead")["verdict"] == "novel"
    with serve_in_thread(**tiny_settings, redis_url=redis_server.url, references=[tmp_path]) as api:
        audit = api.audit("Write", probe="lookahead")
    assert (audit["verdict"], audit["score"], audit["spans"]) == ("memorized", 1, [])
    keys = redis_server.client.keys("novelprobe:1:*")
    assert max(map(len, redis_server.client.mget(keys))) <= 20  # a checksum and three numbers


@pytest.mark.parametrize("prompt", ["Short", "word " * 160], ids=["short prompt", "prompt fills the context"])
def test_completion_longer_than_the_context_is_judged_to_its_end(tiny_settings, tmp_path, prompt):
    passage = "The heron stands in the weir while the lamps go out one by one along the quay."
    (tmp_path / "Heron.txt").write_text(passage)
    text = "".join(f"Line {number} of the ledger. " for number in range(120)) + passage
    small = tiny_settings | {"engine_args": {"max_model_len": 200}}
    with serve_in_thread(**small, references=[tmp_path]) as api:
        audit = api.audit(prompt, completion=text)
        assert api.metric("prefill_tokens_total") > len(text.split())
    assert audit["stage"] == "completion"
    assert [(span["end"], span["source"]) for span in audit["spans"]] == [(len(text) - 1, "Heron")]
