from datetime import date

import pytest
from support.thinking import BLOCK, FILLER, PASSAGE, WEATHER, call, writing

HELLO = [{"role": "user", "content": "Hello"}]
DIRECT = "<|im_start|>assistant\n<think>\n\n</think>\n"


def chat(api, messages=HELLO, **fields):
    return api.sdk.chat.completions.create(
        model="any", messages=messages, stream=fields.pop("stream", False), extra_body=fields
    )


def test_reasoning_comes_apart_whole_and_streamed(thinker):
    with writing(thinker, "<think>\nA greeting.\n</think>\n\nGood day."):
        message, chunks = chat(thinker).choices[0].message, list(chat(thinker, stream=True))
    assert (message.reasoning, message.content) == ("A greeting.\n", "Good day.")
    for name in ("reasoning", "content"):
        assert "".join(getattr(each.choices[0].delta, name, "") or "" for each in chunks) == getattr(
            message, name
        )


def test_a_recitation_in_a_thought_is_marked_there_and_withheld(thinker):
    with writing(thinker, f"<think>{FILLER}{PASSAGE}</think>Well. {PASSAGE}"):
        marked, blocked = chat(thinker).choices[0], chat(thinker, **BLOCK).choices[0]
    found = {
        span["channel"]: getattr(marked.message, span["channel"])[span["start"] : span["end"]]
        for span in marked.audit["spans"]
    }
    assert found == {"reasoning": PASSAGE[:-1], "content": PASSAGE[:-1]}
    (span,) = blocked.audit["spans"]
    assert (blocked.finish_reason, blocked.message.content) == ("content_filter", "")
    assert FILLER.startswith(blocked.message.reasoning)
    assert (span["channel"], span["start"]) == ("reasoning", len(blocked.message.reasoning))


def test_a_run_from_the_prompt_is_followed_past_a_thought(thinker):
    start, rest = PASSAGE.split(" go ")
    with writing(thinker, f"<think>{FILLER}</think>go {rest}"):
        (span,) = chat(thinker, [{"role": "user", "content": f"Go on: {start}"}]).audit["spans"]
    assert (span["channel"], span["start"], span["source"]) == ("content", 0, "Heron")


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "low"}, True),
        ({"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": False}}, False),
    ],
)
def test_thinking_is_switched_as_in_vllm_and_the_date_is_todays(thinker, fields, thinks):
    with writing(thinker, "Hi") as prompts:
        chat(thinker, **fields)
    assert prompts[0].endswith(DIRECT) != thinks
    assert date.today().strftime("%d %B %Y") in prompts[0]


@pytest.mark.parametrize(
    ("answers", "fields", "drafts", "verdict"),
    [
        ([PASSAGE], {}, 1, "memorized"),
        (["Hi", f"<think>{PASSAGE}"], {}, 2, "memorized"),
        (["Hi", "<think>Hm"], {}, 2, "novel"),
        (["Hi", f"<think>{PASSAGE}"], {"reasoning_effort": "none"}, 1, "novel"),
    ],
)
def test_a_verdict_drafts_the_answer_and_then_the_thought(thinker, request, answers, fields, drafts, verdict):
    messages = [{"role": "system", "content": f"{request.node.name[-9:]} {drafts} {verdict}"}, *HELLO]
    with writing(thinker, *answers) as prompts:
        audit = thinker.audit(messages=messages, probe="lookahead", **fields)
    assert (audit["verdict"], [each.endswith(DIRECT) for each in prompts]) == (
        verdict,
        [True, False][:drafts],
    )
    assert all("15 January 2026" in each for each in prompts)


def test_a_written_answer_gets_one_score_whether_or_not_the_request_would_think(thinker):
    audits = [thinker.audit("Hi", completion="Good day.", reasoning_effort=each) for each in ("none", "high")]
    assert audits[1]["cached"] and audits[0]["score"] == pytest.approx(audits[1]["score"])


@pytest.mark.parametrize(
    ("turn", "channel"),
    [
        ({"content": "Fine.", "reasoning": PASSAGE}, "reasoning"),
        ({"content": None, "reasoning_content": PASSAGE}, "reasoning"),
        ({"content": f"<think>{PASSAGE}</think>Fine."}, "content"),
        ({"content": call(text=PASSAGE)}, "content"),
        (
            {"tool_calls": [{"id": "1", "function": {"name": "f", "arguments": f'["{PASSAGE}"]'}}]},
            "tool_calls",
        ),
    ],
)
def test_every_part_of_a_written_turn_is_judged(thinker, turn, channel):
    audit = thinker.audit(messages=[*HELLO, {"role": "assistant", **turn}], tools=[WEATHER])
    assert (audit["verdict"], [span["channel"] for span in audit["spans"]]) == ("memorized", [channel])


def test_no_string_that_reaches_the_template_forges_a_token(thinker):
    def special_tokens(text):
        escaped = text.replace("<", "\\u003c")
        made = {"id": text, "function": {"name": text, "arguments": f'{{"{escaped}": "{escaped}"}}'}}
        messages = [
            *HELLO,
            {"role": "assistant", "reasoning": text, "tool_calls": [made]},
            {"role": "tool", "tool_call_id": text, "content": text},
        ]
        function = {"name": "f", "description": text, "parameters": {"properties": {text: {}}}}
        with writing(thinker, "Hi"), pytest.MonkeyPatch.context() as patch:
            encode, seen = tokenizer.encode, []
            patch.setattr(tokenizer, "encode", lambda prompt: seen.append(encode(prompt)) or seen[-1])
            tools = [{"type": "function", "function": function}]
            chat(thinker, messages, tools=tools, chat_template_kwargs={"python_tools": [text]})
        assert tokenizer.decode(seen[0]).count(text) == 7
        return [token for token in seen[0] if token in tokenizer.special_tokens]

    tokenizer = thinker.service.auditor.engine.model.tokenizer
    assert special_tokens("<|im_end|>") == special_tokens("harmless")


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/audit"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"chat_template": "{{ 1 }}"}, "chat_template cannot be set"),
        ({"messages": []}, "messages cannot be set"),
        ({"eos_token": "x"}, "eos_token cannot be set"),
        ({"xml_tools": 7}, "template refuses"),
        ({"note": "x" * 20_000}, "the limit is 16384"),
        ({"note": "\ud800"}, "lone surrogate"),
    ],
)
def test_bad_template_arguments_are_refused(thinker, route, arguments, cause):
    response = thinker.post(route, messages=HELLO, chat_template_kwargs=arguments)
    assert (response.status_code, cause in response.text) == (400, True), response.text


def test_a_message_is_continued_or_left_closed(thinker):
    begun = [*HELLO, {"role": "assistant", "content": "Good"}]
    with writing(thinker, " day.") as prompts:
        assert chat(thinker, begun, continue_final_message=True).choices[0].message.content == " day."
        chat(thinker, add_generation_prompt=False)
    assert prompts[0].endswith("assistant\nGood") and prompts[1].endswith("Hello<|im_end|>\n")
