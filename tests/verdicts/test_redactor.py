import json

from hypothesis import given
from hypothesis import strategies as st

from novelprobe.model.channels import Piece, ToolCall
from novelprobe.model.tokenizer import AnswerForm, Chat
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.redactor import Redactor

strings = st.text('ab "\\\né😀,:{', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 10**9) | st.floats(0, 9) | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=8,
)


def span_at(start, end, channel="content"):
    return Span(start=start, end=end, score=1, source=None, channel=channel)


def shape(value):
    if isinstance(value, dict | list):
        return [type(value), *map(shape, value.values() if isinstance(value, dict) else value)]
    return None


def redacted(value, first, last, schema=None):
    text = json.dumps(value)
    span = span_at(text.index(first), text.index(last) + len(last))
    redactor = Redactor("#", Chat((), form=AnswerForm(schema or {})))
    return json.loads(redactor.apply(Piece("content", text), [span], "").text)


@given(values, st.booleans(), st.sampled_from(["[x]", '"\\\t', ""]), st.booleans(), st.data())
def test_json_stays_valid_and_loses_no_member(value, escapes, marker, is_call, data):
    text, channel = json.dumps(value, ensure_ascii=escapes), "tool_calls" if is_call else "content"
    edges = sorted(data.draw(st.lists(st.integers(0, len(text)), min_size=4, max_size=4)))
    spans = [span_at(*edges[:2], channel), span_at(*edges[2:], channel)]
    redactor = Redactor(marker, Chat((), form=AnswerForm({})))
    if is_call:
        result = redactor.apply(Piece(channel, text, (ToolCall("f", text),)), spans, "").calls[0].arguments
    else:
        cut = edges[3]
        result = redactor.apply(Piece(channel, text[:cut]), spans, text[cut:]).text
        result += redactor.apply(Piece(channel, text[cut:]), [], "").text
    assert shape(json.loads(result)) == shape(value)
    assert all(json.loads(f'"{result[each.start : each.end]}"') == marker for each in redactor.markers())


def test_keys_stay_unless_they_hold_the_recitation():
    lines = {"line1": "the heron stands in", "n": 2, "line2": "the weir while the lamps"}
    assert redacted(lines, "heron", "while") == {"line1": "the #", "n": 2, "line2": "# the lamps"}
    words = {"the": 1, "heron": 2, "stands": 4532015112830366}
    assert redacted(words, "the", "0366") == {"#": 1, "# 2": 2, "# 3": "#"}
    twice = Redactor("#", Chat((), form=AnswerForm({})))
    text = twice.apply(
        Piece("content", '{"!": 1, "a b": 2, "c d": 3}'), [span_at(0, 14), span_at(19, 24)], ""
    ).text
    assert list(json.loads(text)) == ["!", "#", "# 2"]
    assert "heron" in redacted(words, "the", "0366", {"properties": {"heron": {}}})


def test_a_record_goes_however_json_holds_it():
    assert redacted({"pin": 4821, "n": 2}, "4821", "4821") == {"pin": "#", "n": 2}
    assert redacted([555, 201, 778], "555", "778") == ["#"] * 3
    assert list(redacted({"555-201-7788": "the heron stands in"}, "555", "stands")) == ["#"]
