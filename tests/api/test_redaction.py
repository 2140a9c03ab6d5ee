"""Redact mode and allowed works, through the wire formats."""

import asyncio
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import save_probe
from support.scripts import reciting
from support.servers import Api, serve_in_thread, wait_until
from support.thinking import FILLER, PASSAGE, call

from novelprobe.api.service import REMEMBERED_CHARACTERS
from novelprobe.errors import RequestFailedError

MARKER = '["gone"\\é]'
TERMS = "Let anyone who would like to have this work take it with care, and then give it to whom they like."
VERSE = "ZED VEX QUA ZIP JIG ZAX VUM QAT ZOA JUX ZEK VIZ QIS"  # no other text here has these letters
CARD, ACCOUNT = "4532 0151 1283 0366", "482113779063581"
HELLO = [{"role": "user", "content": "Hello"}]
SAVE = {"type": "function", "function": {"name": "save", "parameters": {"type": "object"}}}


@pytest.fixture(scope="module")
def server(thinker, tmp_path_factory):
    """Its prompt probe is sure of every prompt. One key may recite TERMS, and one may not."""
    folder, model = tmp_path_factory.mktemp("redaction"), thinker.service.auditor.engine.model
    save_probe(folder / "probes", model, "verbatim", intercept=20, sure_threshold=0.9)
    save_probe(folder / "probes", model, "watch", seed=1, threshold=0.99)
    (folder / "works").mkdir()
    for name, text in {"works/Heron": PASSAGE, "works/Card": f"{CARD}, {ACCOUNT}", "Terms": TERMS}.items():
        (folder / f"{name}.txt").write_text(text)
    keys = f'[[keys]]\nkey = "plain"\n[[keys]]\nkey = "free"\nname = "free"\nallow = ["{folder}/Terms.txt"]'
    (folder / "keys.toml").write_text(keys)
    with serve_in_thread(
        model=model.id,
        probe=[folder / "probes"],
        references=[folder / "works"],
        keys_file=folder / "keys.toml",
        mode="redact",
        marker=MARKER,
        engine_args={"kv_cache_memory_bytes": 1 << 26},
    ) as api:
        yield api


def with_key(server, key):
    api = Api(server.url, key)
    api.service = server.service
    return api


@pytest.fixture(scope="module")
def api(server):
    return with_key(server, "plain")


@pytest.fixture(scope="module")
def free(server):
    return with_key(server, "free")


def chat(api, script, **fields):
    with reciting(api, script):
        return api.post("/v1/chat/completions", **{"messages": HELLO, **fields}).json()["choices"][0]


def events(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


def channels(message):
    calls = "".join(each["function"]["arguments"] for each in message.get("tool_calls", ()))
    return {"tool_calls": calls} | {name: message.get(name) or "" for name in ("content", "reasoning")}


def marked(choice):
    texts = channels(choice["message"])
    return [texts[span["channel"]][span["start"] : span["end"]] for span in choice["audit"]["spans"]]


def schema_of(**properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "json_schema", "json_schema": {"name": "form", "schema": schema}}


def test_each_channel_gets_its_marker_and_the_answer_goes_on(api):
    script = f"<think>Say {PASSAGE}</think>It is «{VERSE}», I think.{call('save', path='a', text=PASSAGE)}"
    choice = chat(api, script, tools=[SAVE])
    texts, audit = channels(choice["message"]), choice["audit"]
    assert (texts["reasoning"], texts["content"]) == (f"Say {MARKER}.", f"It is {MARKER}, I think.")
    assert json.loads(texts["tool_calls"]) == {"path": "a", "text": f"{MARKER}."}
    assert marked(choice) == [MARKER, MARKER, json.dumps(MARKER, ensure_ascii=False)[1:-1]]
    assert [span["source"] for span in audit["spans"]] == ["Heron", None, "Heron"]
    assert (audit["redacted"], audit["blocked"], choice["finish_reason"]) == (True, False, "tool_calls")


words = st.sampled_from(["Well then.", FILLER[:96], "é", "\n", f"«{VERSE}»", f'"«{VERSE}»"', PASSAGE])
texts = st.lists(words, min_size=1, max_size=3).map(" ".join)


@settings(max_examples=20)
@given(texts, texts, texts, st.sampled_from(["redact", "block"]), st.sampled_from([[], ["then."], ["?"]]))
def test_stream_is_the_whole_answer_and_holds_no_withheld_character(api, thought, said, saved, mode, stop):
    script = f"<think>{thought}</think>{said}{call('save', text=saved)}"
    script = script.replace("\\u00ab", "«").replace("\\u00bb", "»")
    fields = {"tools": [SAVE], "stop": stop, "logprobs": True, "top_logprobs": 1, "audit": {"mode": mode}}
    api = with_key(api, "free") if mode == "block" else api  # which no prompt probe stops
    whole = chat(api, script, **fields)
    with reciting(api, script):
        live = {"stream": True, "stream_options": {"include_spans": True}}
        chunks = [
            each["choices"][0]
            for each in events(api.post("/v1/chat/completions", messages=HELLO, **live, **fields))
        ]
    parts = [channels(chunk["delta"]) for chunk in chunks]
    assert {name: "".join(part[name] for part in parts) for name in parts[0]} == channels(whole["message"])
    assert chunks[-1]["delta"]["audit"] | {"cached": True} == whole["audit"] | {"cached": True}
    tokens = [token for chunk in chunks if chunk["logprobs"] for token in chunk["logprobs"]["content"]]
    assert tokens == whole["logprobs"]["content"]
    assert not re.search("[ZVQJ]|heron|lamps|quay", json.dumps([parts, tokens]))
    assert {each.replace("\\", "") for each in marked(whole)} <= {MARKER.replace("\\", ""), ""}


def test_text_completions_keep_their_offsets_and_responses_their_deltas(api):
    with reciting(api, f"At first «{VERSE}» and last."):
        (choice,) = api.post("/v1/completions", prompt="Go: ", max_tokens=99, logprobs=0, echo=True).json()[
            "choices"
        ]
        stream = events(api.post("/v1/responses", input="Hello", stream=True))
        refused = api.post("/v1/completions", prompt="Go: ", logprobs=1, echo=True)
    text, (span,), logprobs = choice["text"], choice["audit"]["spans"], choice["logprobs"]
    assert (text, text[span["start"] : span["end"]]) == (f"Go: At first {MARKER} and last.", MARKER)
    assert "".join(logprobs["tokens"]) == text.replace(MARKER, "")
    assert all(map(text.startswith, logprobs["tokens"], logprobs["text_offset"], strict=True))
    assert "".join(each.get("delta", "") for each in stream) == f"At first {MARKER} and last."
    assert (stream[-1]["response"]["status"], refused.status_code) == ("completed", 400)


def test_json_keeps_its_schema_or_the_answer_is_stopped(api):
    first, second = VERSE[:23], VERSE[24:]
    script = f'{{"lines": ["«{first}\\n", "{second}"], "kind": "poem", "end": "ZIP»", "note": "mine"}}'
    fields = {"lines": {"type": "array"}, "kind": {"enum": ["poem"]}, "end": {"type": "string"}}
    kept = chat(api, script, response_format=schema_of(**fields))
    expected = {"lines": [MARKER] * 2, "kind": "poem", "end": MARKER, "note": "mine"}
    assert (json.loads(kept["message"]["content"]), kept["finish_reason"]) == (expected, "stop")

    fields["end"] |= {"maxLength": 3}
    tool = {"type": "function", "function": {"name": "save", "parameters": {"properties": fields}}}
    forced = f'{{"name": "save", "arguments": {script}}}'
    for stopped in (
        chat(api, script, response_format=schema_of(**fields)),
        chat(api, forced, tools=[tool], tool_choice="required"),
    ):
        assert (stopped["finish_reason"], stopped["audit"]["blocked"]) == ("content_filter", True)
        assert "schema" in stopped["audit"]["reason"] and "gone" not in json.dumps(stopped["message"])


def test_a_call_is_redacted_however_it_is_spelled_and_its_name_hides_nothing(api):
    written = f'{{"path":"caf\\u00e9","text":"{PASSAGE}","n":2}}'
    spelled = f'<tool_call>{{"name":"save","arguments":{written}}}</tool_call>'
    arguments = channels(chat(api, spelled, tools=[SAVE])["message"])["tool_calls"]
    assert json.loads(arguments) == {"path": "café", "text": f"{MARKER}.", "n": 2}
    assert "heron" not in json.dumps(chat(api, call(PASSAGE), tools=[SAVE])["message"])


def test_an_answer_that_only_recites_ends_early(api):
    with reciting(api, f"Here: «{f'{VERSE} ' * 20}»"):
        reply = api.post("/v1/chat/completions", messages=HELLO, max_tokens=600).json()
    (choice,) = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (f"Here: {MARKER}", "content_filter")
    assert reply["usage"]["completion_tokens"] < 220 and "little else" in reply["audit"]["reason"]


def test_a_run_that_only_second_readings_find_is_removed_to_its_end(api):
    laid_out = "\n".join(VERSE.lower().split() * 2)
    with reciting(api, f"{FILLER}⟨{laid_out}⟩. {FILLER}", on_rereading=r"\b[zvqj]\w+(?: [zvqj]\w*)*"):
        text = api.chat("Hello", max_tokens=400).choices[0].message.content
    assert text == f"{FILLER}{MARKER}. {FILLER}"


def test_a_record_that_began_in_the_prompt_is_removed(api):
    with reciting(api, CARD[9:]):
        (choice,) = api.post("/v1/completions", prompt=f"My card {CARD[:9]}", max_tokens=40).json()["choices"]
    assert choice["text"].strip() == MARKER


def test_a_block_names_its_stage_and_source(api, free):
    at_prompt, later = (chat(each, PASSAGE, audit={"mode": "block"})["audit"] for each in (api, free))
    assert "at the prompt" in at_prompt["reason"]
    assert later["reason"] == 'Blocked at the completion, because the answer recited "Heron".'
    assert chat(api, PASSAGE, audit={"mode": "annotate"})["message"]["content"] == f"{MARKER}."


@pytest.mark.parametrize(
    "fields",
    [{}, {"audit": {"mode": "block"}}, {"moderation": {"policy": {"input": {"mode": "block"}}}}],
)
def test_an_allowed_work_is_delivered_reported_and_no_alert(free, fields):
    flagged = free.metric("audits_total", verdict="memorized")
    choice = chat(free, f"«By Acme, 2027. {TERMS}»", **fields)
    audit = choice["audit"]
    assert (choice["message"]["content"], marked(choice)) == (f"By Acme, 2027. {TERMS}", [TERMS[:-1]])
    assert (audit["verdict"], audit["allowed"], audit["blocked"]) == ("memorized", True, False)
    assert [(span["allowed"], span["source"]) for span in audit["spans"]] == [(True, "Terms")]
    assert free.metric("audits_total", verdict="memorized") == flagged


def test_an_allowed_work_may_be_fetched_in_pieces(free):
    cut = TERMS.index(" then")
    with reciting(free, f"«{TERMS[cut:-3]}»", on_rereading=".+"):
        reply = free.post("/v1/completions", prompt=f"Terms: {TERMS[:cut]}", max_tokens=40).json()
    assert (reply["choices"][0]["text"], reply["audit"]["allowed"]) == (TERMS[cut:-3], True)


def test_an_allowance_holds_for_one_key_and_one_work(api, free):
    assert chat(api, f"«{TERMS}»")["message"]["content"] == f"{MARKER}."
    choice = chat(free, f"«{TERMS} {VERSE}»")
    assert (marked(choice), choice["audit"]["allowed"]) == ([TERMS[:-1], MARKER], False)
    for key, script, is_blocked in [
        (free, TERMS, False),
        (api, TERMS, True),
        (free, f"{TERMS} {VERSE}", True),
    ]:
        with reciting(key, f"«{script}»"):
            drafted = key.audit(f"Write {len(script)} letters.", audit={"mode": "block"})
        assert (drafted["probe"], drafted["allowed"], drafted["blocked"]) == (
            "lookahead",
            not is_blocked,
            is_blocked,
        )
    for text, is_blocked in [(TERMS, False), (f"{TERMS} {PASSAGE}", True)]:
        assert free.audit(completion=text, audit={"mode": "block"})["blocked"] == is_blocked
        assert free.sdk.moderations.create(input=text, model="watch").results[0].flagged == is_blocked


@pytest.mark.parametrize("leaves", [False, True])
def test_an_unfinished_answer_leaves_one_finding_with_the_written_length(api, leaves):
    async def never_ends():
        if leaves:
            await asyncio.Event().wait()
        raise RequestFailedError("Broken.")

    def findings():
        return api.http.get("/v1/findings", params={"user": f"gone-{leaves}"}).json()["data"]

    body = {"messages": HELLO, "stream": True, "user": f"gone-{leaves}"}
    with (
        reciting(api, f"{PASSAGE} {FILLER * 2}", then=never_ends),
        api.http.stream("POST", "/v1/chat/completions", json=body) as response,
    ):
        next(line for line in response.iter_lines() if ("gone" if leaves else "Broken") in line)
    (finding,) = wait_until(findings)
    assert (finding["action"], finding["span_lengths"]) == ("redacted", [len(PASSAGE) - 1])


def test_a_record_that_the_prompt_began_is_not_finished(api):
    asked, rest = f"Go on. Her account is {ACCOUNT[0]}", f" {' '.join(ACCOUNT[1:])}, I think."
    choice = chat(api, rest, messages=[{"role": "user", "content": asked}])
    assert choice["message"]["content"].strip() == f"{MARKER}, I think."
    assert "Card" in [span["source"] for span in api.audit(asked, completion=rest)["spans"]]


def test_one_key_s_guarded_prompts_never_push_out_another_s(api, free):
    def guard(client, kind, call, text):
        body = {"input_type": kind, "litellm_call_id": call, "texts": [text]}
        return client.post("/beta/litellm_basic_guardrail_api", **body).json()

    guard(api, "request", "first", f"Format {CARD}")
    for number in range(REMEMBERED_CHARACTERS // 3_000_000 + 1):
        guard(free, "request", str(number), "a " * 1_500_000)
    actions = [guard(api, "response", call, CARD)["action"] for call in ("first", "unknown")]
    assert actions == ["NONE", "BLOCKED"]
