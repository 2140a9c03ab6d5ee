"""The OpenAI SDK's own `moderation` field."""

import pytest
from openai.types.chat import ChatCompletion
from support.models import save_probe
from support.servers import serve_in_thread

HELLO = [{"role": "user", "content": "Hello"}]


def moderation(**modes):
    return {"model": "any", "policy": {stage: {"mode": mode} for stage, mode in modes.items()}}


@pytest.fixture(scope="module")
def unsure(tiny_settings, tiny_model, tmp_path_factory):
    """Flags every prompt and every answer, and is never sure of a prompt."""
    probes = tmp_path_factory.mktemp("unsure")
    save_probe(probes, tiny_model, "verbatim", threshold=0, sure_threshold=1)
    save_probe(probes, tiny_model, "watch", threshold=0)
    with serve_in_thread(**tiny_settings | {"probe": [probes]}) as api:
        yield api


def test_scores_come_in_the_sdks_own_shape(tiny):
    body = {"messages": HELLO, "max_tokens": 8, "n": 2, "seed": 1}
    answer = tiny.post("/v1/chat/completions", **body, moderation={"model": "any"}).json()
    response = ChatCompletion.model_validate(answer)
    (prompt,) = response.moderation.input.results
    assert (prompt.flagged, prompt.model, list(prompt.categories)) == (False, "verbatim", ["memorized"])
    assert prompt.category_scores["memorized"] == pytest.approx(response.audit["scores"]["verbatim"])
    assert [each.category_scores["memorized"] for each in response.moderation.output.results] == [
        choice.audit["score"] for choice in response.choices
    ]
    assert "moderation" not in tiny.post("/v1/chat/completions", **body).json()


@pytest.mark.parametrize(
    ("modes", "reason", "stage"),
    [
        ({"input": "score", "output": "score"}, "length", "completion"),
        ({"input": "block"}, "content_filter", "prompt"),
        ({"output": "block"}, "content_filter", "completion"),
    ],
)
def test_each_stage_blocks_on_its_own(unsure, modes, reason, stage):
    response = unsure.chat(HELLO, moderation=moderation(**modes))
    assert (response.choices[0].finish_reason, response.audit["stage"]) == (reason, stage)
    assert response.moderation.input.results[0].flagged
    assert response.moderation.output.type == ("error" if stage == "prompt" else "moderation_results")


def test_scoring_does_not_loosen_a_block(tiny):
    response = tiny.chat(HELLO, {"mode": "block", "threshold": 0}, moderation=moderation(input="score"))
    assert response.choices[0].finish_reason == "content_filter"


def test_blocking_input_stops_all_that_block_mode_stops(tiny_settings, tiny_model, tmp_path):
    save_probe(tmp_path, tiny_model, "verbatim", threshold=0.02, sure_threshold=0.01)
    save_probe(tmp_path, tiny_model, "watch", threshold=1)
    with serve_in_thread(**tiny_settings | {"probe": [tmp_path]}, mode="block") as api:
        plain, moderated = api.chat(HELLO), api.chat(HELLO, moderation=moderation(input="block"))
    assert [(each.audit["blocked"], each.audit["stage"]) for each in (plain, moderated)] == [
        (True, "prompt")
    ] * 2


def test_stream_has_it_once_and_the_sdks_helper_keeps_it(tiny):
    options = {"model": "any", "messages": HELLO, "max_tokens": 4, "n": 2, "moderation": moderation()}
    *earlier, last = tiny.sdk.chat.completions.create(**options, stream=True)
    assert not any(chunk.moderation for chunk in earlier)
    assert (len(last.moderation.output.results), last.choices[0].finish_reason) == (2, "length")
    with tiny.sdk.chat.completions.stream(**options) as stream:
        stream.until_done()
    assert len(stream.current_completion_snapshot.moderation.output.results) == 2
