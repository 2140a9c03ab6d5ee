"""Tools and structured output on the chat route."""

import json

import pytest
from support.engines import NEEDS_VLLM, VLLM
from support.servers import serve_in_thread
from support.thinking import BLOCK, CITY, FILLER, PASSAGE, WEATHER, call, writing

ASK = [{"role": "user", "content": "How is the weather?"}]
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {"additionalProperties": False}}}
ONLY_CLOCK = {"type": "function", "function": {"name": "clock"}}


def both_ways(api, messages=ASK, extra_body=None, **options):
    """The choice, once it is known that the stream adds up to the same."""
    options = {"model": "any", "messages": messages, "temperature": 0, "tools": [WEATHER], **options}
    (choice,) = api.sdk.chat.completions.create(**options, extra_body=extra_body).choices
    with api.sdk.chat.completions.stream(**options, extra_body=extra_body) as stream:
        stream.until_done()
    (streamed,) = stream.current_completion_snapshot.choices
    assert (streamed.message.content or "", streamed.finish_reason) == (
        choice.message.content or "",
        choice.finish_reason,
    )
    assert calls_of(streamed) == calls_of(choice)
    return choice


def calls_of(choice):
    return [
        (each.function.name, json.loads(each.function.arguments)) for each in choice.message.tool_calls or []
    ]


def test_parallel_calls_make_a_round_trip(thinker):
    with writing(thinker, f"<think>Two.</think>\n{call(city='Oslo')}\n{call(city='Lima')}"):
        choice, single = both_ways(thinker), both_ways(thinker, parallel_tool_calls=False)
    assert calls_of(choice) == [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (single.finish_reason, calls_of(single)) == ("tool_calls", calls_of(choice)[:1])

    results = [
        {"role": "tool", "tool_call_id": each.id, "content": PASSAGE} for each in choice.message.tool_calls
    ]
    with writing(thinker, PASSAGE) as prompts:
        answer = both_ways(thinker, [*ASK, choice.message, *results], BLOCK)
    assert (answer.message.content, answer.audit["verdict"]) == (PASSAGE, "novel")
    assert call(city="Lima") in prompts[0] and "'name': 'weather'" in prompts[0]


def test_arguments_are_watched_and_a_withheld_call_is_not_delivered_at_all(thinker):
    written = f"{FILLER}\n{PASSAGE.replace(' the ', chr(10) + 'the ')}"
    with writing(thinker, f"Saving it.{call(city='Oslo')}{call(text=written)}"):
        marked, blocked = both_ways(thinker), both_ways(thinker, extra_body=BLOCK)
        cut = both_ways(thinker, max_tokens=45)
    (span,) = marked.audit["spans"]
    arguments = "".join(each.function.arguments for each in marked.message.tool_calls)
    assert span["channel"] == "tool_calls"
    assert arguments[span["start"] : span["end"]].replace("\\n", " ") == PASSAGE[:-1]
    for choice, reason in ((blocked, "content_filter"), (cut, "length")):
        assert (choice.finish_reason, choice.message.content) == (reason, "Saving it.")
        assert calls_of(choice) == [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize("server", ["tiny", "thinker"])
@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("required", {"weather", "clock"}),
        (ONLY_CLOCK, {"clock"}),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [ONLY_CLOCK]}}, {"clock"}),
        ("none", set()),
    ],
)
def test_tool_choice_holds_with_or_without_tools_in_the_template(tiny, thinker, server, choice, names):
    options = {"tools": [WEATHER, CLOCK], "parallel_tool_calls": False, "reasoning_effort": "none"}
    answer = both_ways(
        {"tiny": tiny, "thinker": thinker}[server], tool_choice=choice, max_tokens=50, **options
    )
    assert len(calls_of(answer)) == bool(names) == (answer.finish_reason == "tool_calls")
    for name, arguments in calls_of(answer):
        assert name in names and arguments in (
            [{}] if name == "clock" else [{"city": "Oslo"}, {"city": "Lima"}]
        )


def schema_format(schema, strict=True):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": strict}}


def test_structured_output_fits_its_schema(tiny):
    choice = both_ways(tiny, tools=[], response_format=schema_format(CITY))
    assert json.loads(choice.message.content) in [{"city": "Oslo"}, {"city": "Lima"}]
    assert tiny.chat("Go", response_format={"type": "json_object"}).choices[0].message.content[0] == "{"


def test_text_that_a_schema_forces_was_supplied(thinker):
    options = {"tools": [], "response_format": schema_format({"const": PASSAGE}), "reasoning_effort": "none"}
    choice = both_ways(thinker, extra_body=BLOCK, **options)
    assert (json.loads(choice.message.content), choice.audit["verdict"]) == (PASSAGE, "novel")


def test_a_schema_may_spell_a_special_token(thinker):
    wanted = schema_format({"const": "<|im_end|><think>"})
    choice = both_ways(thinker, tools=[], response_format=wanted, reasoning_effort="none")
    assert json.loads(choice.message.content) == "<|im_end|><think>"


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [WEATHER]}, "template has no tools"),
        ({"tool_choice": "required"}, "needs tools"),
        ({"tools": [WEATHER], "tool_choice": ONLY_CLOCK}, "clock is not among the tools"),
        ({"tools": [WEATHER] * 129}, "at most 128"),
        (
            {"tools": [{"type": "function", "function": {"name": "f", "description": "x" * 140_000}}]},
            "131072",
        ),
        ({"response_format": schema_format({"enum": list(range(20_000))})}, "the limit is 65536"),
        ({"response_format": schema_format(nested(300))}, "nested too deeply"),
        ({"response_format": schema_format({"type": "array", "uniqueItems": True})}, "uniqueItems"),
        ({"response_format": schema_format({"$ref": "#/nowhere"})}, "nowhere"),
        ({"response_format": schema_format({"items": {"maxItems": 10_001}})}, "10000 at most"),
        (
            {"response_format": schema_format({"patternProperties": {f"^{n}$": {} for n in range(17)}})},
            "16 patternProperties",
        ),
        ({"messages": [{"role": "tool"}]}, "needs content"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "cannot both be true"),
    ],
)
def test_bad_tools_and_schemas_are_refused(tiny, fields, cause, stream):
    for _ in range(2):  # the second time, the prompt's scores may be cached
        response = tiny.post("/v1/chat/completions", **{"messages": ASK, "stream": stream, **fields})
        assert (response.status_code, cause in response.text) == (400, True), response.text
        tiny.chat(ASK, max_tokens=1)


@NEEDS_VLLM[0]
@NEEDS_VLLM[1]
def test_calls_schemas_and_echo_work_on_vllm(thinker):
    own = thinker.service.settings
    sizes = VLLM | {"max_model_len": 2048, "max_num_batched_tokens": 512, "kv_cache_memory_bytes": 1 << 24}
    echo = {"prompt": PASSAGE, "echo": True, "logprobs": 1, "max_tokens": 0}
    with serve_in_thread(model=own.model, probe=own.probe, engine="vllm", engine_args=sizes) as api:
        for options in (
            {"tool_choice": "required", "parallel_tool_calls": False},
            {"tools": [], "response_format": schema_format(CITY)},
        ):
            here, there = (both_ways(each, reasoning_effort="none", **options) for each in (thinker, api))
            assert (there.message.content, calls_of(there)) == (here.message.content, calls_of(here))
        with writing(api, f"<think>Hm.</think>{call(city='Oslo')}"):
            assert calls_of(both_ways(api)) == [("weather", {"city": "Oslo"})]
        here, there = (each.post("/v1/completions", **echo).json()["choices"][0] for each in (thinker, api))
    assert there["logprobs"]["token_logprobs"][1:] == pytest.approx(
        here["logprobs"]["token_logprobs"][1:], abs=1e-3
    )
