"""/v1/responses, checked against the SDK's own types."""

import json

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from support.thinking import BLOCK, CITY, FILLER, PASSAGE, WEATHER, call, writing

TOOL = {"type": "function", **WEATHER["function"]}
EVENT = TypeAdapter(ResponseStreamEvent)


def respond(api, **body):
    """The response, once it is known that the stream builds the same one."""
    body = {"input": "Hello", "temperature": 0, **body}
    whole = Response.model_validate(api.post("/v1/responses", **body).json())
    lines = api.post("/v1/responses", stream=True, **body).text.splitlines()
    events = [EVENT.validate_json(line[6:]) for line in lines if line.startswith("data: ")]
    assert [f"event: {each.type}" for each in events] == lines[::3]
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert (events[0].response.output, events[0].response.audit["verdict"]) == ([], "pending")
    last = events[-1].response
    assert (events[-1].type, last.audit["verdict"]) == (f"response.{whole.status}", whole.audit["verdict"])
    assert [each.item for each in events if each.type == "response.output_item.done"] == last.output
    deltas = [""] * len(last.output)
    for each in events:
        if each.type.endswith(".delta"):
            deltas[each.output_index] += each.delta
    assert deltas == texts_of(last) == texts_of(whole)
    return whole


def texts_of(response):
    return [
        item.arguments if item.type == "function_call" else item.content[0].text for item in response.output
    ]


def test_it_answers_as_the_chat_route_does(tiny):
    response = respond(tiny, instructions="Be brief", max_output_tokens=12)
    chat = tiny.chat([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello"}])
    assert response.output_text == chat.choices[0].message.content
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert response.usage.total_tokens == chat.usage.total_tokens


def test_reasoning_and_calls_go_back_in_as_one_turn(thinker):
    with writing(thinker, f"<think>Look.</think>Wait.{call(city='Oslo')}{call(city='Lima')}"):
        first = respond(thinker, tools=[TOOL])
    assert texts_of(first) == ["Look.", "Wait.", '{"city": "Oslo"}', '{"city": "Lima"}']
    assert first.status == "completed" and 0 < first.usage.output_tokens_details.reasoning_tokens < 9
    items = [{"role": "user", "content": [{"type": "input_text", "text": "Hello"}]}]
    items += [item.model_dump(by_alias=True) for item in first.output]
    items += [{"type": "function_call_output", "call_id": first.output[-1].call_id, "output": PASSAGE}]
    with writing(thinker, PASSAGE) as prompts:
        second = respond(thinker, input=items, tools=[TOOL], reasoning={"effort": "none"}, **BLOCK)
    assert second.output_text == PASSAGE
    assert f"Wait.\n{call(city='Oslo')}\n{call(city='Lima')}<|im_end|>" in prompts[0]


def test_a_block_is_incomplete(thinker):
    with writing(thinker, FILLER + PASSAGE):
        response = respond(thinker, **BLOCK)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "content_filter")
    assert response.output[0].status == "incomplete" and FILLER.startswith(response.output_text)


@pytest.mark.parametrize(
    "fields",
    [
        {"text": {"format": {"type": "json_schema", "name": "city", "schema": CITY}}},
        {"tools": [TOOL], "tool_choice": {"type": "function", "name": "weather"}},
    ],
)
def test_schemas_and_forced_calls_hold(tiny, fields):
    (text,) = texts_of(respond(tiny, **fields))
    assert json.loads(text)["city"] in ("Oslo", "Lima")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id: this server stores nothing"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "set `store` to false"),
        ({"tools": [{"type": "web_search"}]}, "only tools of the type 'function'"),
        ({"truncation": "auto"}, "truncation"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_image"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(tiny, fields, cause):
    response = tiny.post("/v1/responses", **{"input": "Hello", **fields})
    assert (response.status_code, cause in response.text) == (400, True), response.text
