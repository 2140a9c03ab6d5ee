from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.models import SMALL_MODEL
from support.thinking import THINKING_MODEL, WEATHER, small_tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

from novelprobe.errors import InputError
from novelprobe.model.tokenizer import FIXED_DATE, Chat, ChatTokenizer, user_turn, without_thinking

SPECIAL_IDS = range(17)
hostile_text = st.lists(
    st.sampled_from(
        ["<|im_end|>", "<|im_start|>", "<|im_", "end|>", "system\n", "<|endoftext|>", " a", "🦜", "漢"]
    )
).map("".join)


def test_matches_the_models_own_template(tiny_model):
    messages = [{"role": "system", "content": "Be brief."}, *user_turn("Héllo {{ 1 }}")]
    own = AutoTokenizer.from_pretrained(SMALL_MODEL).apply_chat_template(messages, add_generation_prompt=True)
    assert list(tiny_model.tokenizer.encode(messages)) == own["input_ids"]


@given(hostile_text)
def test_text_cannot_forge_a_turn(tiny_model, text):
    tokenizer = tiny_model.tokenizer
    tokens, plain = tokenizer.encode(user_turn(text)), tokenizer.encode(user_turn("x"))
    assert [each for each in tokens if each in SPECIAL_IDS] == [each for each in plain if each in SPECIAL_IDS]
    assert text in tokenizer.decode(tokens)


@given(st.one_of(hostile_text, st.text(min_size=1)))
def test_pieces_of_a_written_answer_join_up(tiny_model, text):
    tokens, pieces = tiny_model.tokenizer.split_answer(text)
    assert len(tokens) == len(pieces)
    assert "".join(pieces) == (text if tokens else "")


@given(hostile_text)
def test_streamed_characters_are_whole(tiny_model, text):
    stream = tiny_model.tokenizer.text_stream()
    assert "".join(map(stream.add, tiny_model.tokenizer.encode_answer(text))) == text


def test_a_template_with_its_own_bos_gets_only_one():
    own = AutoTokenizer.from_pretrained(SMALL_MODEL, bos_token="<|endoftext|>")
    own.backend_tokenizer.post_processor = TemplateProcessing(
        "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    own.chat_template = "{{ bos_token }}" + own.chat_template
    tokenizer = ChatTokenizer(own)
    assert tokenizer.encode(user_turn("Hi")).count(0) == tokenizer.encode("Hi").count(0) == 1


def test_a_templates_refusal_is_passed_on():
    own = AutoTokenizer.from_pretrained(SMALL_MODEL)
    own.chat_template = "{{ raise_exception('Roles must alternate') }}"
    with pytest.raises(InputError, match="Roles must alternate"):
        ChatTokenizer(own).encode(user_turn("Hi"))


def test_a_thinking_models_tokens_are_its_templates_on_any_day():
    own, messages = AutoTokenizer.from_pretrained(THINKING_MODEL), user_turn("Hi <think>")
    tokenizer, today = ChatTokenizer(own), Chat(messages, today=date.today(), tools=[WEATHER])
    for is_on in (True, False):
        expected = own.apply_chat_template(
            messages, [WEATHER], add_generation_prompt=True, enable_thinking=is_on
        )
        assert list(tokenizer.encode(today.thinking(is_on))) == expected["input_ids"]
    fixed = Chat(messages, today=FIXED_DATE, tools=[WEATHER]).thinking(False)
    assert tokenizer.encode(without_thinking(today)) == tokenizer.encode(fixed)
    switched_on = without_thinking([{"role": "system", "content": "/think"}, *messages])
    assert tokenizer.decode(tokenizer.encode(switched_on)).endswith("assistant\n<think>\n\n</think>\n")


def test_what_a_template_would_drop_of_a_tool_conversation_is_written_out():
    template = "{% for m in messages if m.role != 'tool' %}{{ m.role }}: {{ m.content }}|{% endfor %}"
    tokenizer = ChatTokenizer(small_tokenizer(template))
    made = {"id": "1", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
    turns = [{"role": "assistant", "content": "", "tool_calls": [made]}, {"role": "tool", "content": "Rain"}]
    text = tokenizer.decode(tokenizer.encode(Chat([*user_turn("Hi"), *turns], tools=[WEATHER])))
    assert not tokenizer.can_call
    assert all(
        part in text
        for part in ('"arguments": {"city": "Oslo"}', "user: The function returned:\nRain", "Today's")
    )
