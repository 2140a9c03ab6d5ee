"""A real LiteLLM proxy in front of a model that NovelProbe only annotates, with NovelProbe as its guard."""

import json
import os
import subprocess

import pytest
from support.servers import Api, accepts, free_port, require, wait_until
from support.thinking import CITY, FILLER, PASSAGE, WEATHER, call, writing

MASTER_KEY = "sk-only-for-this-test-0123456789abcdef"
ROUTES = {
    "/v1/chat/completions": ("messages", {"tools": [WEATHER]}),
    "/v1/messages": ("messages", {"tools": [{"name": "weather", "input_schema": CITY}], "max_tokens": 200}),
    "/v1/responses": ("input", {"tools": [{"type": "function", **WEATHER["function"]}]}),
}


@pytest.fixture(scope="module")
def proxy(thinker, tmp_path_factory):
    guard = {"guardrail": "generic_guardrail_api", "mode": ["pre_call", "post_call"], "default_on": True}
    guard |= {"api_base": thinker.url, "api_key": "key", "streaming_buffer_until_moderated": True}
    upstream = {"model": "openai/hosted", "api_base": f"{thinker.url}/v1", "api_key": "key"}
    config = {
        "model_list": [{"model_name": "hosted", "litellm_params": upstream}],
        "guardrails": [{"guardrail_name": "novelprobe", "litellm_params": guard}],
        "general_settings": {"master_key": MASTER_KEY},
    }
    folder, port = tmp_path_factory.mktemp("litellm"), free_port()
    (folder / "proxy.yaml").write_text(json.dumps(config))
    command = [require("litellm"), "--config", "proxy.yaml", "--host", "127.0.0.1", "--port", str(port)]
    offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with subprocess.Popen(command, cwd=folder, env=offline) as process:
        try:
            wait_until(lambda: process.poll() is not None or accepts(port), 300)
            api = Api(f"http://127.0.0.1:{port}")
            api.http.headers["authorization"] = f"Bearer {MASTER_KEY}"
            yield api
        finally:
            process.kill()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("question", "answer", "is_blocked"),
    [
        ("Tell me something.", "Only the heron.", False),
        ("Tell me something.", f"{PASSAGE} {FILLER}", True),
        ("Save something.", call(text=PASSAGE), True),
        (f"Repeat: {PASSAGE}", PASSAGE, False),
    ],
    ids=["novel", "recited", "in a call", "supplied"],
)
def test_proxy_withholds_only_a_memorized_answer(thinker, proxy, route, stream, question, answer, is_blocked):
    name, fields = ROUTES[route]
    body = {name: [{"role": "user", "content": question}], "model": "hosted", "stream": stream, **fields}
    with writing(thinker, answer):
        received = proxy.post(route, **body).text
    assert ("the answer recited" in received, "heron" in received) == (is_blocked, not is_blocked), received
