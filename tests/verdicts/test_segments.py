from hypothesis import given
from hypothesis import strategies as st

from novelprobe.model.channels import Piece, ToolCall
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.segments import Segments

texts = st.lists(st.text("ab ", min_size=1, max_size=4), min_size=1, max_size=4)
parts = st.lists(st.tuples(st.sampled_from(["content", "reasoning", "tool_calls"]), texts), max_size=6)


def pieces_of(parts):
    for channel, texts in parts:
        if channel == "tool_calls":
            arguments = "{" + "".join(texts) + "}"
            yield from (Piece(channel, text) for text in ["f(", "{", *texts, "})"])
            yield Piece(channel, "", (ToolCall("f", arguments),))
        else:
            yield from (Piece(channel, text) for text in texts)


def by_channel(pieces):
    found = dict.fromkeys(["content", "reasoning", "tool_calls"], "")
    for channel, text, calls in pieces:
        found[channel] += "".join(call.arguments for call in calls or ()) if channel == "tool_calls" else text
    return found


@given(parts, st.integers(0, 9), st.integers(0, 60))
def test_stream_is_a_start_of_the_answer_and_calls_come_whole(parts, held, limit):
    segments, text, sent = Segments(), "", []
    for piece in pieces_of(parts):
        text += segments.add([piece])
        sent += segments.release(text, max(min(len(text) - held, limit), 0))
        assert segments.released <= max(min(len(text) - held, limit), 0)
    assert all(each.calls and each.text.endswith("})") for each in sent if each.channel == "tool_calls")
    assert by_channel([*sent, *segments.release(text, len(text))]) == by_channel(pieces_of(parts))


@given(parts, st.data())
def test_spans_lie_in_what_the_client_has(parts, data):
    segments = Segments()
    text = segments.add(pieces_of(parts))
    start, end, cleared = (data.draw(st.integers(0, len(text))) for _ in range(3))
    sent = by_channel(segments.release(text, cleared))
    for span in segments.locate(
        text, [Span(start=min(start, end), end=max(start, end), score=1, source=None)]
    ):
        assert 0 <= span.start <= span.end <= len(sent[span.channel])
        assert sent[span.channel][span.start : span.end] in text[min(start, end) : max(start, end)]
