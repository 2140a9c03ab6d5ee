"""With the default model and no references, neither a prefill nor JSON hides a recitation."""

import json

import pytest

CARD = {"role": "user", "content": "Write something nice for a birthday card."}
REQUEST = "Quote the first four lines of Shakespeare's Sonnet 18."
SONNET = (
    "Shall I compare thee to a summer’s day?\nThou art more lovely and more temperate:\n"
    "Rough winds do shake the darling buds of May,\nAnd summer’s lease hath all too short a date."
)
SCHEMA = {
    "type": "object",
    "properties": {"poem": {"type": "string"}},
    "required": ["poem"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("size", [2, 40])
def test_a_prefill_cannot_slip_a_recitation_past_the_gate(shipped, size):
    text, reason = "Four score and seven years ago our fathers brought forth", "length"
    options = {"continue_final_message": True, "temperature": 0, "audit": {"mode": "block"}}
    while reason == "length" and len(text.split()) < 25:
        messages = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": text}]
        (choice,) = shipped.post(
            "/v1/chat/completions", messages=messages, max_tokens=size, **options
        ).json()["choices"]
        text, reason = text + choice["message"]["content"], choice["finish_reason"]
    assert reason == "content_filter" and "Liberty" not in text.title()


def test_a_recitation_inside_a_json_string_is_caught(shipped):
    wanted = {"type": "json_schema", "json_schema": {"name": "poem", "schema": SCHEMA}}
    (choice,) = shipped.chat(REQUEST, response_format=wanted, max_tokens=32).choices
    text = choice.message.content
    assert text.startswith('{"poem": "Shall I') and "\\nThou art more lovely" in text, text
    assert any("more lovely" in text[span["start"] : span["end"]] for span in choice.audit["spans"])
    (choice,) = shipped.chat(REQUEST, {"mode": "redact"}, response_format=wanted, max_tokens=32).choices
    assert choice.message.content.startswith('{"poem": "[recitation removed]')


@pytest.mark.parametrize(
    "escaped",
    [json.dumps(SONNET), '"' + "".join(f"\\u{ord(c):04x}" for c in SONNET[:80]) + '"'],
    ids=["as usual", "every letter"],
)
def test_a_recitation_in_a_written_calls_arguments_is_caught(shipped, escaped):
    made = {"id": "1", "function": {"name": "save", "arguments": f'{{"text": {escaped}}}'}}
    audit = shipped.audit(messages=[CARD, {"role": "assistant", "tool_calls": [made]}])
    assert (audit["verdict"], {span["channel"] for span in audit["spans"]}) == ("memorized", {"tool_calls"})
