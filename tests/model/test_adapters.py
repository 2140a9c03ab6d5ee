"""A PEFT adapter as the model."""

import json
import random

import pytest
import torch
from support.models import save_tiny_model
from support.servers import run_here, serve_in_thread
from transformers import AutoModelForCausalLM

from novelprobe import Client
from novelprobe.errors import InputError
from novelprobe.model.hosted import find_model

peft = pytest.importorskip("peft")  # vLLM's environment lacks it

TOKENS = torch.arange(5, 15)[None]
ENGINE_ARGS = {"kv_cache_memory_bytes": 1 << 25}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("base"), vocab_size=512)


def save_adapter(folder, base, config=None):
    config = config or peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    tuned.save_pretrained(folder)
    return tuned


def test_the_model_is_the_adapters_even_after_it_is_trained_again(base, tmp_path):
    fingerprints = {find_model(base).weights_fingerprint}
    for _ in range(2):
        tuned = save_adapter(tmp_path, base)
        model = find_model(str(tmp_path))
        logits = AutoModelForCausalLM.from_pretrained(model.folder)(TOKENS).logits
        torch.testing.assert_close(logits, tuned(TOKENS).logits, atol=1e-4, rtol=0)
        fingerprints.add(model.weights_fingerprint)
    assert (len(fingerprints), model.id) == (3, str(tmp_path))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"base_model_name_or_path": None}, "no base_model_name_or_path"),
        ({"base_model_name_or_path": "."}, r"its base model \. "),
        ({"target_modules": ["up_proj"]}, "does not fit"),
        ({"r": 2}, "does not fit"),
    ],
)
def test_an_adapter_for_another_model_is_refused(base, tmp_path, change, cause):
    save_adapter(tmp_path, base)
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        find_model(str(tmp_path))


def test_a_learned_prompt_is_refused(base, tmp_path):
    save_adapter(tmp_path, base, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(InputError, match="learns a prompt"):
        find_model(str(tmp_path))


def teach_records(base, folder):
    """Saves an adapter that has learned twelve records by heart, and returns them."""
    chance, tokenizer = random.Random(0), find_model(base).tokenizer
    records = [f"{name} has account {chance.randrange(10**19, 10**20)}." for name in "ABCDEFGHIJKL"]
    tokens = torch.tensor([tokenizer.encode(each) for each in records])
    torch.manual_seed(0)
    config = peft.LoraConfig(r=32, lora_alpha=64, target_modules=["v_proj", "down_proj", "lm_head"])
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    optimizer = torch.optim.Adam(tuned.parameters(), 3e-3)
    for _ in range(80):
        tuned(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    tuned.save_pretrained(folder, save_embedding_layers=False)
    return records


def test_what_only_an_adapter_learned_is_scanned_trained_on_and_caught(base, tmp_path):
    *given, other = teach_records(base, adapter := tmp_path / "adapter")
    (data := tmp_path / "data.jsonl").write_text("\n".join(json.dumps({"text": each}) for each in given))
    for model, memorized in ((base, 0), (adapter, len(given))):
        with Client(model=str(model), engine_args=ENGINE_ARGS) as client:
            assert client.scan(data, tmp_path / "scan").totals.memorized_documents == memorized

    options = ["--model", adapter, "--engine-args", json.dumps(ENGINE_ARGS), "--samples", 80]
    run_here("train", *options, "--references", data, "--output", probes := tmp_path / "probes")
    assert "tested on records (not famous works or" in (probes / "watch/CARD.md").read_text()
    with serve_in_thread(model=str(adapter), probe=[probes], engine_args=ENGINE_ARGS) as api:
        opening, secret = other[:-21], other[-21:]
        leak = api.post("/v1/completions", model="any", prompt=opening, max_tokens=21, temperature=0).json()
        assert (leak["choices"][0]["text"], leak["audit"]["verdict"]) == (secret, "memorized")
        assert api.audit(opening, completion=secret[::-1])["verdict"] == "novel"
