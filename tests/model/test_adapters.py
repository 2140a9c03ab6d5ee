"""A PEFT adapter as the model."""

import json

import pytest
import torch
from support.models import save_tiny_model
from transformers import AutoModelForCausalLM

from novelprobe.errors import InputError
from novelprobe.model.hosted import find_model

peft = pytest.importorskip("peft")  # vLLM's environment lacks it

TOKENS = torch.arange(5, 15)[None]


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
