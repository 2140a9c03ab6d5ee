"""Each family's markers, in a small chat template of our own that has them."""

import json
from functools import cache

import llguidance.hf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llguidance import LLMatcher
from support.thinking import CITY, WEATHER, small_tokenizer

from novelprobe.model.answer_parser import AnswerParser
from novelprobe.model.grammar import answer_grammar
from novelprobe.model.tokenizer import AnswerForm, Chat, ChatTokenizer, user_turn, without_thinking
from novelprobe.verdicts.segments import Segments

MARKERS = (
    "<|start|> <|end|> <|channel|> <|message|> <|call|> <|python_tag|> [INST] [/INST] [TOOL_CALLS] [ARGS]"
)


def template(turn, prompt="", markers=""):
    return (
        f"{{{{ tools | tojson if tools }}}}{{% for m in messages %}}{turn}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{prompt}{{% elif false %}}{markers}{{% endif %}}"
    )


CHATML, ANSWER = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>", "<|im_start|>assistant\n"
TEMPLATES = {
    "hermes": template(CHATML, ANSWER, "<think></think><tool_call></tool_call>"),
    "opens-thought": template(CHATML, f"{ANSWER}<think>\n", "</think>"),
    "gpt-oss": template(
        "<|start|>{{ m.role }}{{ '<|channel|>final' * (m.role != 'user') }}<|message|>{{ m.content }}<|end|>",
        "<|start|>assistant",
    ),
    "llama": template(CHATML, ANSWER, "ipython"),
    "mistral": template("[INST]{{ m.content }}[/INST]", markers="[TOOL_CALLS][ARGS]"),
    "mistral-list": template("[INST]{{ m.content }}[/INST]", markers="[TOOL_CALLS]"),
}
OSLO, LIMA = '{"city": "Oslo"}', '{"city": "Lima"}'
THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


@cache
def tokenizer_of(family):
    return ChatTokenizer(small_tokenizer(TEMPLATES[family], MARKERS.split()))


def named(arguments, key="arguments"):
    return f'{{"name": "weather", "{key}": {arguments}}}'


def parse(family, answer, is_whole=True, **options):
    """What a client gets: the reasoning, the content and each call's arguments."""
    tokenizer, chat = tokenizer_of(family), Chat(user_turn("Go"), **{"tools": [WEATHER], **options})
    parser, segments = AnswerParser(tokenizer, chat, tokenizer.encode(chat)), Segments()
    tokens = tokenizer.encode_markup(answer) if isinstance(answer, str) else answer
    text = segments.add(
        [*(piece for each in tokens for piece in parser.add(each)[1]), *parser.finish(is_whole)]
    )
    sent = segments.release(text, len(text))
    texts = ["".join(each.text for each in sent if each.channel == name) for name in ("reasoning", "content")]
    return (*texts, [call.arguments for each in sent for call in each.calls or ()])


@pytest.mark.parametrize(
    ("family", "answer", "parts"),
    [
        ("hermes", "<think>\nHm.</think>\n\nYes.", ("Hm.", "Yes.", [])),
        ("hermes", f"So.\n<tool_call>{named(OSLO)}</tool_call>\n" * 2, ("", "So.\nSo.\n", [OSLO, OSLO])),
        ("hermes", "<tool_call>{broken</tool_call>Oh.", ("", "{brokenOh.", [])),
        ("hermes", "<tool_call>[1]</tool_call>", ("", "[1]", [])),
        ("hermes", "a<|im_start|>b", ("", "ab", [])),
        ("opens-thought", "Hm.</think>Yes.", ("Hm.", "Yes.", [])),
        ("gpt-oss", f"{THOUGHT}<|channel|>final<|message|>Yes.", ("Hm.", "Yes.", [])),
        (
            "gpt-oss",
            f"{THOUGHT}<|channel|>commentary to=functions.weather json<|message|>{OSLO}",
            ("Hm.", "", [OSLO]),
        ),
        ("gpt-oss", f" to=functions.weather<|channel|>commentary<|message|>{OSLO}<|call|>", ("", "", [OSLO])),
        ("llama", named(OSLO, "parameters"), ("", "", [OSLO])),
        ("llama", "<|python_tag|>" + named('{"a": {"b": 1} }', "parameters"), ("", "", ['{"a": {"b": 1}}'])),
        ("llama", '{"name": "Ada", "age": 3}', ("", '{"name": "Ada", "age": 3}', [])),
        (
            "mistral",
            f"[TOOL_CALLS]weather[ARGS]{OSLO}[TOOL_CALLS]weather[ARGS]{LIMA}",
            ("", "", [OSLO, LIMA]),
        ),
        ("mistral-list", f"So.[TOOL_CALLS] [{named(OSLO)}, {named(LIMA)}]", ("", "So.", [OSLO, LIMA])),
    ],
)
def test_answer_is_sorted_into_channels(family, answer, parts):
    assert parse(family, answer) == parts


@given(st.data(), st.sampled_from(["hermes", "mistral", "llama"]))
def test_a_call_that_is_cut_short_is_not_delivered(data, family):
    answer = {
        "hermes": f"<tool_call>{named(OSLO)}</tool_call>",
        "mistral": f"[TOOL_CALLS]weather[ARGS]{OSLO}",
        "llama": named(OSLO, "parameters"),
    }[family]
    tokens = tokenizer_of(family).encode_markup(answer)
    _, content, calls = parse(family, tokens[: data.draw(st.integers(0, len(tokens) - 1))], is_whole=False)
    assert not calls and "city" not in content


@given(st.lists(st.sampled_from(["<think>", "</think>", "<tool_call>", "<|im_end|>", " a", "\n", "🦜", "<"])))
def test_a_marker_that_is_spelled_out_stays_text(parts):
    text, tokenizer = "A" + "".join(parts), tokenizer_of("hermes")
    spelled = [token for character in text for token in tokenizer.encode_answer(character)]
    assert parse("hermes", spelled) == ("", text, [])


def test_without_tools_a_call_is_content_and_a_prefill_keeps_its_space():
    answer = f"<tool_call>{named(OSLO)}</tool_call>"
    assert parse("hermes", answer, tools=[]) == ("", answer, [])
    tokenizer = tokenizer_of("hermes")
    chat = Chat([*user_turn("Go"), {"role": "assistant", "content": "<think>One"}], ending="open")
    spaced = Chat(
        [*user_turn("Go"), {"role": "assistant", "content": "One\n"}], tools=[WEATHER], ending="open"
    )
    (token,) = tokenizer.encode_answer(" two")
    for prefill, channel in ((chat, "reasoning"), (spaced, "content")):
        _, pieces = AnswerParser(tokenizer, prefill, tokenizer.encode(prefill)).add(token)
        assert pieces == [(channel, " two", None)]


@pytest.mark.parametrize(
    ("family", "ending"),
    [("opens-thought", "assistant\n"), ("gpt-oss", "assistant<|channel|>final<|message|>")],
)
def test_a_verdict_is_asked_where_content_begins(family, ending):
    tokenizer = tokenizer_of(family)
    assert tokenizer.pretrained.decode(tokenizer.encode(without_thinking(user_turn("Go")))).endswith(ending)


@cache
def guidance_tokenizer(family):
    return llguidance.hf.from_tokenizer(tokenizer_of(family).pretrained)


SCHEMA, FORCED = {"form": AnswerForm(CITY), "tools": []}, {"form": AnswerForm(must_call=True)}


@pytest.mark.parametrize(
    ("family", "options", "answer", "parts"),
    [
        ("hermes", SCHEMA, OSLO, ("", OSLO, [])),
        ("hermes", SCHEMA, f"<think>Hm.</think>\n\n{OSLO}", ("Hm.", OSLO, [])),
        ("hermes", SCHEMA, '{"city": "Rome"}', None),
        ("hermes", SCHEMA, "<think>Hm.</think>Oslo", None),
        ("hermes", SCHEMA, "<think>Hm.<|im_end|>", None),
        ("opens-thought", SCHEMA, f"Hm.</think>{OSLO}", ("Hm.", OSLO, [])),
        ("opens-thought", SCHEMA, OSLO, None),
        ("gpt-oss", SCHEMA, f"{THOUGHT}<|channel|>final<|message|>{OSLO}", ("Hm.", OSLO, [])),
        ("gpt-oss", FORCED, f"<|channel|>final<|message|>{named(OSLO)}", ("", "", [OSLO])),
        ("hermes", FORCED, f"<think>Hm.</think>{named(OSLO)}\n{named(LIMA)}", ("Hm.", "", [OSLO, LIMA])),
        ("hermes", {"form": AnswerForm(CITY)}, f"<tool_call>{named(LIMA)}</tool_call>", ("", "", [LIMA])),
        ("hermes", {"form": AnswerForm(CITY)}, json.dumps("Oslo"), None),
    ],
)
def test_what_the_grammar_allows_the_parser_understands(family, options, answer, parts):
    tokenizer, chat = tokenizer_of(family), Chat(user_turn("Go"), **{"tools": [WEATHER], **options})
    grammar = answer_grammar(
        tokenizer, chat, AnswerParser(tokenizer, chat, tokenizer.encode(chat)).open_channel
    )
    matcher = LLMatcher(guidance_tokenizer(family), LLMatcher.grammar_from_lark(grammar), log_level=0)
    assert not matcher.get_error()
    is_allowed = matcher.consume_tokens(tokenizer.encode_markup(answer)) and matcher.is_accepting()
    assert (parse(family, answer, **options) if is_allowed else None) == parts
