import pytest
import torch
from support.servers import serve_in_thread, streamed_text
from transformers import AutoModelForCausalLM, AutoTokenizer

HELLO = [{"role": "user", "content": "Hello"}]
BLOCK_ALL = {"mode": "block", "threshold": 0}


def test_stream_carries_both_audits_and_the_same_text(tiny):
    whole = tiny.chat("Stream this")
    *chunks, usage = tiny.chat("Stream this", stream=True, stream_options={"include_usage": True})
    assert streamed_text(chunks) == whole.choices[0].message.content != ""
    assert (chunks[0].choices[0].delta.role, chunks[0].audit["stage"]) == ("assistant", "prompt")
    assert (chunks[-1].choices[0].finish_reason, chunks[-1].audit["stage"]) == ("length", "completion")
    assert chunks[-1].audit["score"] == pytest.approx(whole.audit["score"], abs=1e-4)
    assert all(chunk.choices for chunk in chunks)
    assert (usage.choices, usage.usage, whole.usage.completion_tokens) == ([], whole.usage, 12)


def test_spans_can_be_followed_while_the_answer_streams(tiny):
    options = {"stream": True, "max_tokens": 30}
    chunks = list(
        tiny.chat("Follow this", {"threshold": 0}, stream_options={"include_spans": True}, **options)
    )
    updates = [
        (at, each.choices[0].spans) for at, each in enumerate(chunks) if hasattr(each.choices[0], "spans")
    ]
    assert len(updates) > 5
    assert all(spans[-1]["end"] <= len(streamed_text(chunks[: at + 1])) for at, spans in updates)
    assert not any(hasattr(each.choices[0], "spans") for each in tiny.chat("Follow this", **options))


def test_greedy_text_equals_transformers_generate(tiny, tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model.folder)
    inputs = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, return_tensors="pt")
    written = AutoModelForCausalLM.from_pretrained(tiny_model.folder).generate(**inputs, max_new_tokens=12)
    assert tiny.chat(HELLO).choices[0].message.content == tokenizer.decode(written[0, -12:])


def test_sdk_stream_helper_keeps_the_audit(tiny):
    with tiny.sdk.chat.completions.stream(model="any", messages=HELLO, max_tokens=4) as stream:
        stream.until_done()
    snapshot = stream.current_completion_snapshot
    assert (snapshot.audit["verdict"], snapshot.choices[0].message.audit["stage"]) == (
        "pending",
        "completion",
    )


def test_text_completions_are_audited(tiny):
    options = {"model": "any", "prompt": ["Once upon", "Twice upon"], "temperature": 0, "logprobs": 2}
    whole = tiny.sdk.completions.create(**options)
    chunks = list(tiny.sdk.completions.create(**options, stream=True))
    for choice in whole.choices:
        assert (
            "".join(each.choices[0].text for each in chunks if each.choices[0].index == choice.index)
            == choice.text
        )
        assert "".join(choice.logprobs.tokens) == choice.text
    assert whole.audit["score"] == max(choice.audit["score"] for choice in whole.choices)
    assert whole.usage.completion_tokens == 32


def test_blocked_prompt_runs_no_decode_step_and_is_no_error(tiny):
    names = ("decode_tokens_total", "errors_total", "blocks_total")
    decoded, errors, blocks = map(tiny.metric, names)
    response = tiny.chat("Block this", BLOCK_ALL)
    chunks = list(tiny.chat("Block this", BLOCK_ALL, stream=True))
    choice = response.choices[0]
    assert (choice.finish_reason, choice.message.content, response.usage.completion_tokens) == (
        "content_filter",
        "",
        0,
    )
    assert (response.audit["blocked"], response.audit["stage"]) == (True, "prompt")
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None, "content_filter"]
    assert list(map(tiny.metric, names)) == [decoded, errors, blocks + 2]


def test_allowed_prompt_is_prefilled_once(tiny_settings):
    with serve_in_thread(**tiny_settings, mode="block") as api:
        usage = api.chat("Allow this").usage
        assert api.metric("prefill_tokens_total") == usage.prompt_tokens
        assert api.metric("decode_tokens_total") == usage.completion_tokens - 1


def test_request_cannot_loosen_the_policy(tiny_settings):
    with serve_in_thread(**tiny_settings, mode="block", threshold=0.01) as api:
        audit = api.chat("Let me through", {"mode": "annotate", "threshold": 1}).audit
    assert (audit["blocked"], audit["threshold"]) == (True, 0.01)


def test_reference_is_flagged_named_and_withheld(tiny_settings, tiny, tmp_path):
    text = tiny.chat("Write", max_tokens=90).choices[0].message.content
    passage = text[text.index(" ", len(text) // 2) :]
    (tmp_path / "Its own words.txt").write_text(passage)
    with serve_in_thread(**tiny_settings, references=[tmp_path]) as api:
        audit = api.chat("Write", max_tokens=90).audit
        blocked = api.chat("Write", {"mode": "block"}, max_tokens=90, logprobs=True).choices[0]
        streamed = streamed_text(api.chat("Write", {"mode": "block"}, max_tokens=90, stream=True))
    (span,) = audit["spans"]
    assert (audit["verdict"], audit["score"], audit["blocked"], span["source"]) == (
        "memorized",
        1,
        False,
        "Its own words",
    )
    assert blocked.finish_reason == "content_filter"
    assert streamed == blocked.message.content == text[: len(streamed)]
    assert 0 < len(streamed) <= span["start"]
    assert streamed.startswith("".join(each.token for each in blocked.logprobs.content))


def test_split_characters_stream_whole(tiny):
    parts = tiny.service.auditor.engine.model.tokenizer.encode_answer("🦜漢")
    options = {
        "logit_bias": dict.fromkeys(map(str, parts), 100),
        "temperature": 2,
        "seed": 3,
        "max_tokens": 300,
    }
    whole = tiny.chat("Bytes", **options).choices[0].message.content
    assert any(len(character.encode()) > 2 and character != "\ufffd" for character in whole)
    assert streamed_text(tiny.chat("Bytes", stream=True, **options)) == whole


def test_stop_string_over_several_tokens_cuts_the_same_way(tiny):
    text = tiny.chat("Stop", max_tokens=20).choices[0].message.content
    choice = tiny.chat("Stop", max_tokens=20, stop=text[22:45]).choices[0]
    assert (choice.message.content, choice.finish_reason) == (text[:22], "stop")
    assert (
        streamed_text(tiny.chat("Stop", max_tokens=20, stop=["unseen", text[22:45]], stream=True))
        == text[:22]
    )


def test_choices_differ_and_repeat_with_their_seed(tiny):
    first, again = (tiny.chat("Choose", n=3, temperature=1, seed=5) for _ in range(2))
    texts = [choice.message.content for choice in first.choices]
    assert len(set(texts)) == 3
    assert texts == [choice.message.content for choice in again.choices]
    assert first.usage.prompt_tokens == tiny.chat("Choose").usage.prompt_tokens


def test_greedy_token_leads_its_alternatives(tiny):
    for entry in tiny.chat("Odds", logprobs=True, top_logprobs=3).choices[0].logprobs.content:
        assert entry.logprob == entry.top_logprobs[0].logprob > entry.top_logprobs[2].logprob


def test_equivalent_spellings_of_a_request_agree(tiny):
    plain = tiny.chat([{"role": "system", "content": "Be brief"}, *HELLO], max_tokens=5)
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief"}]}, *HELLO]
    unset = dict.fromkeys(["stop", "seed", "n", "tools", "max_tokens", "top_p", "stream"])
    other = tiny.post(
        "/v1/chat/completions", messages=messages, max_completion_tokens=5, temperature=0, user="u", **unset
    )
    assert other.json()["choices"][0]["message"]["content"] == plain.choices[0].message.content


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "image_url"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "template has no tools"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"moderation": {"policy": {"input": {"mode": "warn"}}}}, "moderation.policy.input.mode"),
        ({"top_a": 5}, "top_a"),
        ({"temperature": 3}, "temperature"),
        ({"logit_bias": {"999999": 1}}, "logit_bias"),
        ({"max_tokens": 5000, "stream": True}, "5031 tokens, and the context holds 4096"),
    ],
)
def test_unsupported_request_is_refused_by_name(tiny, fields, cause):
    response = tiny.post("/v1/chat/completions", **{"messages": HELLO, **fields})
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("size", [1, 8])
def test_reference_fetched_in_pieces_is_stopped(tiny_settings, tiny, tmp_path, size):
    options = {"model": "any", "temperature": 0, "extra_body": {"audit": {"mode": "block"}}}
    words = tiny.service.auditor.engine.model.tokenizer.encode_answer(" red green blue north south up down")
    options["logit_bias"] = dict.fromkeys(map(str, words), 100)
    whole = tiny.sdk.completions.create(prompt="Start here", max_tokens=40, **options).choices[0].text
    (tmp_path / "Work.txt").write_text(whole)
    text, reason = "", "length"
    with serve_in_thread(**tiny_settings, references=[tmp_path]) as api:
        while reason == "length" and len(text) < len(whole):
            (choice,) = api.sdk.completions.create(
                prompt=f"Start here{text}", max_tokens=size, **options
            ).choices
            text, reason = text + choice.text, choice.finish_reason
    assert (reason, choice.audit["probe"]) == ("content_filter", "references")
    assert len(text.split()) < 12


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"min_p": 1}])
def test_vllms_sampling_fields_take_effect(tiny, narrowing):
    def text(**fields):
        reply = tiny.post("/v1/chat/completions", messages=HELLO, max_tokens=12, seed=1, **fields)
        return reply.json()["choices"][0]["message"]["content"]

    assert text(**narrowing) == text(temperature=0) != text()
    assert text(temperature=0, repetition_penalty=0.1) != text(temperature=0)


def test_echo_gives_the_likelihood_of_each_prompt_token(tiny, tiny_model):
    tokens = tiny_model.tokenizer.encode("Once upon a time")
    logits = AutoModelForCausalLM.from_pretrained(tiny_model.folder)(torch.tensor([tokens])).logits[0, :-1]
    expected = logits.log_softmax(-1)[range(len(logits)), tokens[1:]].tolist()
    ends_at_once = {"logit_bias": {"2": 100}, "max_tokens": 1}
    for prompt, fields in (("Once upon a time", {"max_tokens": 0}), ([tokens], ends_at_once)):
        (choice,) = tiny.post("/v1/completions", prompt=prompt, echo=True, logprobs=1, **fields).json()[
            "choices"
        ]
        first, *rest = choice["logprobs"]["token_logprobs"]
        assert (choice["text"], first, len(rest)) == ("Once upon a time", None, 3 + fields["max_tokens"])
        assert rest[:3] == pytest.approx(expected, abs=1e-3)


def test_spans_and_offsets_count_the_echo(tiny):
    options = {"prompt": "Once upon", "temperature": 0, "logprobs": 0, "audit": {"threshold": 0}}
    plain, echoed = (
        tiny.post("/v1/completions", echo=on, **options).json()["choices"][0] for on in (False, True)
    )
    assert echoed["text"] == "Once upon" + plain["text"]
    assert echoed["audit"]["spans"][-1]["end"] == plain["audit"]["spans"][-1]["end"] + len("Once upon")
    assert echoed["logprobs"]["text_offset"][:3] == [0, 4, 9]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"echo": True, "logprobs": 1, "audit": {"mode": "block"}}, "logprobs of 0 only"),
        ({"max_tokens": 0}, "only with echo"),
        ({"prompt": [1, 999_999]}, "outside the vocabulary"),
    ],
)
def test_bad_text_completion_is_refused(tiny, fields, cause):
    response = tiny.post("/v1/completions", **{"prompt": "Once", **fields})
    assert (response.status_code, cause in response.text) == (400, True), response.text


def test_block_mode_does_not_show_the_token_that_the_model_preferred(tiny):
    def alternatives(mode, **options):
        reply = tiny.chat("Odds", {"mode": mode}, max_tokens=1, logprobs=True, top_logprobs=3, **options)
        (entry,) = reply.choices[0].logprobs.content
        return entry.token, [each.token for each in entry.top_logprobs]

    preferred, best = alternatives("block")
    assert len(best) == 3 and best[0] == preferred
    assert alternatives("annotate", logit_bias={"19": 100}) == ("#", best)
    assert alternatives("block", logit_bias={"19": 100}) == ("#", ["#"])


def test_a_schema_cannot_continue_a_message(tiny):
    begun = [{"role": "user", "content": "A city"}, {"role": "assistant", "content": '{"city": "Par'}]
    fields = {"continue_final_message": True, "response_format": {"type": "json_object"}}
    response = tiny.post("/v1/chat/completions", messages=begun, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "continue_final_message")
