"""A tiny random checkpoint for each row of docs/models.md, with the features that set its family apart."""

import json
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from support.models import SHAPE, save_tiny_model

# Every length here is shorter than the tests' longest prompt, so that each feature takes effect.
TEXT = SHAPE | {
    **{"num_hidden_layers": 3, "num_key_value_heads": 1, "head_dim": 64, "initializer_range": 0.1},
    **{"vocab_size": 2048, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2},
    "max_position_embeddings": 256,
}
SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
STRETCHED = {"factor": 8.0, "original_max_position_embeddings": 32, "rope_theta": 10000.0}
YARN = STRETCHED | {"rope_type": "yarn"}
LLAMA_ROPE = STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 24, "long_factor": [4.0] * 24}
GEMMA = SLIDING | {"query_pre_attn_scalar": 64}
TOWER = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
TOWER |= {"image_size": 28, "patch_size": 14}


def with_vision(kind, text_kind, text, vision=TOWER, **config):
    return kind, {"text_config": TEXT | text | {"model_type": text_kind}, "vision_config": vision, **config}


FAMILIES = {
    "Llama 3": ("llama", {"rope_parameters": LLAMA_ROPE}),
    "Llama 4": with_vision(
        "llama4",
        "llama4_text",
        {"num_local_experts": 2, "intermediate_size_mlp": 128, "no_rope_layer_interval": 2}
        | {"attention_chunk_size": 32, "floor_scale": 16},
        TOWER | {"vision_output_dim": 64, "projector_input_dim": 64, "projector_output_dim": 64},
    ),
    "Qwen3": ("qwen3", {}),
    "Qwen3 with experts": (
        "qwen3_moe",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
    ),
    "Qwen3.5": with_vision(
        "qwen3_5",
        "qwen3_5_text",
        {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
        | {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
        | {
            "rope_parameters": {"rope_type": "default", "mrope_section": [3, 3, 2], "mrope_interleaved": True}
        },
        {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 1, "out_hidden_size": 128},
    ),
    "Gemma 3, text only": ("gemma3_text", GEMMA),
    "Gemma 3": with_vision("gemma3", "gemma3_text", GEMMA, mm_tokens_per_image=4),
    "Mistral": ("mistral", {"sliding_window": 8}),
    "Mixtral": ("mixtral", EXPERTS),
    "Mistral Small 3": with_vision(
        "mistral3", "mistral", {"sliding_window": None}, tie_word_embeddings=False
    ),
    "Ministral 3": with_vision(
        "mistral3",
        "ministral3",
        {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.1, "mscale": 1.0, "mscale_all_dim": 1.0}},
        tie_word_embeddings=False,
    ),
    "Phi-4": ("phi3", {}),
    "Phi-3.5 and Phi-4-mini": (
        "phi3",
        {"rope_parameters": LONG_ROPE | {"partial_rotary_factor": 0.75}}
        | {"original_max_position_embeddings": 192, "max_position_embeddings": 768},
    ),
    "gpt-oss": (
        "gpt_oss",
        SLIDING
        | EXPERTS
        | {"rope_parameters": YARN | {"truncate": False, "beta_fast": 32.0, "beta_slow": 1.0}},
    ),
    "OLMo 2": ("olmo2", {}),
    "OLMo 3": ("olmo3", SLIDING),
    "SmolLM3": ("smollm3", {"no_rope_layer_interval": 2}),
}


def save_family(folder, family):
    """Returns transformers' own network for the checkpoint."""
    kind, config = FAMILIES[family]
    save_tiny_model(folder, vocab_size=TEXT["vocab_size"])  # for its tokenizer
    if "vision_config" in config:
        network = AutoModelForImageTextToText.from_config(AutoConfig.for_model(kind, **config))
    else:
        network = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **TEXT | config))
    # Norms and biases start as ones and zeros, which would hide an engine that skips them.
    for weight in network.requires_grad_(False).parameters():
        weight += 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
    network.save_pretrained(folder)
    if kind == "gemma3":
        _save_gemma_processor(folder)
    return network.eval()


def _save_gemma_processor(folder):
    """vLLM opens it even when it is to serve only text."""
    Path(folder, "preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": "Gemma3ImageProcessor", "processor_class": "Gemma3Processor"})
    )
    markers = {"boi_token": "<repo_name>", "eoi_token": "<reponame>", "image_token": "<file_sep>"}
    AutoTokenizer.from_pretrained(folder, extra_special_tokens=markers).save_pretrained(folder)
