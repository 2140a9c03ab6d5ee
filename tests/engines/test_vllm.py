"""The service on the real vLLM. test_engine.py holds the engine itself to the shared suite."""

import json
import shutil
from importlib.resources import files

import pytest
from support.engines import NEEDS_VLLM, VLLM
from support.families import save_family
from support.models import save_classifier
from support.servers import serve_in_process, streamed_text
from transformers import AutoTokenizer

from novelprobe.engines.start import start_engine
from novelprobe.errors import InputError
from novelprobe.model.hosted import find_model

pytestmark = NEEDS_VLLM


def test_both_engines_give_the_same_answers_and_verdicts(tiny, tiny_model, tiny_arguments, tmp_path):
    arguments = [*tiny_arguments, "--probe", save_classifier(tmp_path, tiny_model)]
    with serve_in_process(
        tmp_path / "log", *arguments, "--engine", "vllm", "--engine-args", json.dumps(VLLM)
    ) as api:
        ours, theirs = (each.chat("On either engine", logprobs=True, top_logprobs=2) for each in (tiny, api))
        text = ours.choices[0].message.content
        assert (
            theirs.choices[0].message.content
            == streamed_text(api.chat("On either engine", stream=True))
            == text
        )
        assert theirs.audit["scores"] == pytest.approx(ours.audit["scores"], abs=1e-3)
        assert theirs.audit["scores"]["watch"] == pytest.approx(ours.audit["scores"]["watch"], rel=0.05)
        assert [each.top_logprobs[1].token for each in theirs.choices[0].logprobs.content] == [
            each.top_logprobs[1].token for each in ours.choices[0].logprobs.content
        ]
        written = [each.audit("Judge this", completion=text)["scores"] for each in (tiny, api)]
        assert written[1] == pytest.approx(written[0], abs=1e-3)

        # With no limit, the answer fills the context, as the draft does.
        draft, whole = (
            api.audit("Draft this", probe="lookahead"),
            api.chat("Draft this", max_tokens=None).audit,
        )
        assert draft["score"] == pytest.approx(whole["score"], rel=0.05)
        assert [draft["probe"], api.audit("Ordinary")["probe"]] == ["lookahead", "verbatim"]

        vectors = [
            each.sdk.embeddings.create(model="any", input=text).data[0].embedding for each in (tiny, api, api)
        ]
        assert vectors[1:] == [pytest.approx(vectors[0], abs=1e-3)] * 2
        assert api.post("/v1/attribute", input=text).json()["results"][0]["label"] in ("0", "1")

        blocked = api.chat("Not this one", {"mode": "block", "threshold": 0})
        assert (blocked.choices[0].finish_reason, blocked.usage.completion_tokens) == ("content_filter", 0)
        assert "either engine" not in api.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"speculative_config": {"method": "ngram"}}, "speculative"),
        ({"pipeline_parallel_size": 2}, "pipeline"),
        ({"no_such_option": 1}, "no_such_option"),
    ],
)
def test_what_cannot_be_audited_is_refused_at_start(tiny_model, arguments, reason):
    with pytest.raises(InputError, match=reason):
        start_engine(tiny_model, "vllm", VLLM | arguments)


def test_tokenizer_of_a_mistral_folder_is_not_mistrals_own(tmp_path):
    """vLLM installs mistral-common, which transformers would then prefer."""
    save_family(tmp_path, "Mistral")
    expected = find_model(str(tmp_path)).tokenizer.encode("Some words")
    shutil.copy(next(files("mistral_common").glob("data/tekken*.json")), tmp_path / "tekken.json")
    assert "Mistral" in type(AutoTokenizer.from_pretrained(tmp_path)).__name__
    assert find_model(str(tmp_path)).tokenizer.encode("Some words") == expected


def test_batches_are_as_large_as_those_of_vllm_serve(tiny_model, monkeypatch):
    from vllm.engine.arg_utils import EngineArgs
    from vllm.usage.usage_lib import UsageContext

    from novelprobe.engines.vllm.config import build_config

    on_an_h100 = [{UsageContext.OPENAI_API_SERVER: size} for size in (8192, 1024)]
    monkeypatch.setattr(EngineArgs, "get_batch_defaults", lambda *_: on_an_h100)
    ours = build_config(tiny_model, {}, [1], []).scheduler_config
    assert (ours.max_num_batched_tokens, ours.max_num_seqs) == (8192, 1024)


def test_model_code_without_hidden_states_is_refused_at_start(tmp_path):
    save_family(tmp_path, "Gemma 3, text only")
    with pytest.raises(InputError, match="Leave model_impl unset"):
        start_engine(find_model(str(tmp_path)), "vllm", VLLM | {"model_impl": "vllm"})


def test_context_that_would_change_short_prompts_is_refused_at_start(tmp_path):
    save_family(tmp_path, "Phi-3.5 and Phi-4-mini")
    with pytest.raises(InputError, match="at most 192"):
        start_engine(find_model(str(tmp_path)), "vllm", VLLM | {"max_model_len": 256})
