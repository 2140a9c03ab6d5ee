"""The recipes in docs/clients.md as they stand, and each framework's tools and structured output."""

import re
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel
from support.servers import serve_in_thread
from support.thinking import FILLER, PASSAGE, call, writing

PAGE = (Path(__file__).parents[2] / "docs/clients.md").read_text()
RECIPES = dict(re.findall(r"^## (.+)\n\n```python\n([^`]+)```", PAGE, re.MULTILINE))
QUESTION = "How is the weather?"


class Place(BaseModel):
    city: Literal["Oslo", "Lima"]


def weather(city: str) -> str:
    """Today's weather."""
    return f"Sleet in {city}"


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


def run_recipe(api, name):
    exec(RECIPES[name].replace("http://127.0.0.1:8000", api.url), names := {})
    return names


@pytest.mark.parametrize("name", ["OpenAI's SDK", "LangChain", "pydantic-ai", "OpenAI's Agents SDK"])
@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        ("Good day.", ["Good day.", "novel"]),
        (PASSAGE, ["memorized", "content_filter"]),
        (FILLER + PASSAGE, ["memorized", "content_filter"]),
    ],
    ids=["novel", "withheld", "cut"],
)
def test_recipe_reads_the_verdict_and_sees_a_block(thinker, capsys, name, answer, shown):
    with writing(thinker, f"<think></think>{answer}"):
        run_recipe(thinker, name)
    printed = "".join(line for line in capsys.readouterr().out.splitlines() if "request_id" not in line)
    assert all(each in printed for each in shown) and "heron" not in printed, printed


def test_openai_sdk_parses_and_streams(tiny):
    messages = [{"role": "user", "content": QUESTION}]
    chat = tiny.sdk.chat.completions.parse(model="any", messages=messages, response_format=Place)
    with tiny.sdk.responses.stream(model="any", input=QUESTION, text_format=Place) as stream:
        response = stream.get_final_response()
    assert isinstance(chat.choices[0].message.parsed, Place) and isinstance(response.output_parsed, Place)
    assert chat.audit["verdict"] == response.audit["verdict"] == "novel"


def test_langchain_calls_a_tool_and_gets_structured_output(thinker):
    with writing(thinker, "Hi", call(city="Oslo"), '{"city": "Lima"}'):
        model = run_recipe(thinker, "LangChain")["model"]
        (made,) = model.bind_tools([weather]).invoke(QUESTION).tool_calls
        assert (made["args"], model.with_structured_output(Place).invoke(QUESTION).city) == (
            {"city": "Oslo"},
            "Lima",
        )


def test_pydantic_ai_calls_a_tool_and_gets_structured_output(thinker):
    forced = '{"name": "%s", "arguments": {"city": "Oslo"}}'
    with writing(
        thinker, "Hi", "<think>Hm.</think>" + forced % "weather", forced % "final_result"
    ) as prompts:
        names = run_recipe(thinker, "pydantic-ai")
        agent = names["Agent"](names["model"], tools=[weather], output_type=Place)
        assert agent.run_sync(QUESTION).output == Place(city="Oslo")
    assert "Sleet in Oslo" in prompts[-1]


def test_agents_sdk_calls_a_tool_and_gets_structured_output(thinker):
    from agents import function_tool

    with writing(thinker, "Hi", f"<think>Hm.</think>{call(city='Oslo')}", '{"city": "Oslo"}') as prompts:
        names = run_recipe(thinker, "OpenAI's Agents SDK")
        agent = names["agent"].clone(tools=[function_tool(weather)], output_type=Place)
        assert names["Runner"].run_sync(agent, QUESTION).final_output == Place(city="Oslo")
    assert "Sleet in Oslo" in prompts[-1]


def test_only_listed_origins_may_call_from_a_browser(tiny, tiny_settings):
    def preflight(api, origin):
        asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
        return api.http.options("/v1/audit", headers={"origin": origin, **asked})

    allowed = "access-control-allow-origin"
    assert allowed not in preflight(tiny, "https://app.example").headers
    with serve_in_thread(**tiny_settings, api_keys=["key"], cors_origins="https://App.example/") as api:
        assert preflight(api, "https://app.example").headers[allowed] == "https://app.example"
        assert allowed not in preflight(api, "https://other.example").headers
        headers = {"origin": "https://app.example", "x-api-key": "key"}
        answer = api.http.post("/v1/audit", json={"prompt": "Hi"}, headers=headers)
    assert "x-novelprobe-verdict" in answer.headers["access-control-expose-headers"]
    assert answer.headers["x-novelprobe-verdict"] == answer.json()["verdict"]
    assert float(answer.headers["x-novelprobe-score"]) == answer.json()["score"]
