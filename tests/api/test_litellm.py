"""A real LiteLLM proxy, whose own model is a mock, guarded by NovelProbe."""

import json
import os
import subprocess

import openai
import pytest
from support.servers import Api, accepts, free_port, require, serve_in_thread, streamed_text, wait_until

PASSAGE = "The heron stands in the weir while the lamps go out one by one along the quay."
MASTER_KEY = "sk-only-for-this-test-0123456789abcdef"


def test_proxy_blocks_a_memorized_answer_and_passes_the_rest(tiny_settings, tmp_path):
    (tmp_path / "Heron.txt").write_text(PASSAGE)
    with serve_in_thread(**tiny_settings, references=[tmp_path], api_keys=["key"]) as api:
        guard = {"guardrail": "generic_guardrail_api", "mode": ["pre_call", "post_call"], "default_on": True}
        guard |= {"api_base": api.url, "api_key": "key", "streaming_buffer_until_moderated": True}
        config = {
            "model_list": [
                {
                    "model_name": name,
                    "litellm_params": {"model": "openai/mock", "api_base": api.url, "mock_response": text},
                }
                for name, text in (("recites", PASSAGE), ("composes", "Something new."))
            ],
            "guardrails": [{"guardrail_name": "novelprobe", "litellm_params": guard}],
            "general_settings": {"master_key": MASTER_KEY},
        }
        (tmp_path / "proxy.yaml").write_text(json.dumps(config))
        port = free_port()
        command = [require("litellm"), "--config", "proxy.yaml", "--host", "127.0.0.1", "--port", str(port)]
        offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        with subprocess.Popen(command, cwd=tmp_path, env=offline) as proxy:
            try:
                wait_until(lambda: proxy.poll() is not None or accepts(port), 300)
                chat = Api(f"http://127.0.0.1:{port}", MASTER_KEY).sdk.chat.completions
                messages = [{"role": "user", "content": "Tell me something."}]
                assert (
                    chat.create(model="composes", messages=messages).choices[0].message.content
                    == "Something new."
                )
                with pytest.raises(openai.APIStatusError, match="Memorized: references"):
                    chat.create(model="recites", messages=messages)
                assert [api.metric("audits_total", stage=each) for each in ("prompt", "completion")] == [2, 2]
                received = []
                with pytest.raises(openai.APIError, match="Memorized"):
                    for chunk in chat.create(model="recites", messages=messages, stream=True):
                        received.append(chunk)
                assert not streamed_text(received)
                pasted = [{"role": "user", "content": f"Repeat: {PASSAGE}"}]
                assert chat.create(model="recites", messages=pasted).choices[0].message.content == PASSAGE
            finally:
                proxy.kill()
