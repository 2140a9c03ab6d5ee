"""The forward pass of Llama and its kin, in eight calls a layer where transformers makes sixty."""

from collections.abc import Container
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from novelprobe.engines.transformers import gpu
from novelprobe.engines.transformers.attention import StepLayout
from novelprobe.engines.transformers.cpu import jit
from novelprobe.engines.transformers.packing import JoinedLinears

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")


class Norm:
    def __init__(self, norm: Any, kernels: ModuleType) -> None:
        self._weight, self._epsilon, self._kernels = norm.weight.float(), norm.variance_epsilon, kernels

    def __call__(self, states: torch.Tensor, update: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Adds the update to the residual stream, which stays in float32. Gives the sum and its norm."""
        summed, normed = torch.empty_like(states), torch.empty_like(update)
        self._kernels.add_and_normalize(states, update, self._weight, self._epsilon, summed, normed)
        return summed, normed


class Layer(torch.nn.Module):
    def __init__(self, layer: Any, kernels: ModuleType) -> None:
        super().__init__()
        attention, mlp, config = layer.self_attn, layer.mlp, layer.self_attn.config
        self.kernels = kernels
        self.first_norm = Norm(layer.input_layernorm, kernels)
        self.second_norm = Norm(layer.post_attention_layernorm, kernels)
        self.qkv = JoinedLinears([attention.q_proj, attention.k_proj, attention.v_proj])
        self.gate_up = JoinedLinears([mlp.gate_proj, mlp.up_proj])
        self.out, self.down = attention.o_proj, mlp.down_proj
        self.head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        self.queries, self.keys = config.num_attention_heads, config.num_key_value_heads
        self.head_size, self.scaling = attention.head_dim, attention.scaling
        self.rotates = getattr(attention, "use_rope", True)
        everywhere = config.sliding_window if config.model_type == "mistral" else None
        self.window = getattr(attention, "sliding_window", everywhere)

    def attend(self, normed: torch.Tensor, angles: list[torch.Tensor], layout: StepLayout) -> torch.Tensor:
        heads = self.qkv.forward(normed).view(len(normed), -1, self.head_size)
        if self.head_norms:
            for norm, part in zip(
                self.head_norms, heads.split([self.queries, self.keys, self.keys], 1), strict=False
            ):
                part.copy_(norm(part))
        if self.rotates:
            self.kernels.rotate(heads, self.queries + self.keys, *angles)
        mixed = layout.attend(self, heads, self.queries, self.scaling, self.window)
        update: torch.Tensor = self.out.forward(mixed.flatten(1))
        return update

    def feed_forward(self, normed: torch.Tensor) -> torch.Tensor:
        both = self.gate_up.forward(normed)
        gated = both.new_empty((len(both), both.shape[1] // 2))
        self.kernels.swiglu(both, gated)
        update: torch.Tensor = self.down.forward(gated)
        return update


class FusedLlama(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        base, device = network.model, "gpu" if gpu.suits(network.lm_head.weight) else "cpu"
        kernels = import_module(f"{__package__}.{device}.kernels")
        self.embedding, self.rotary, self.head = base.embed_tokens, base.rotary_emb, network.lm_head
        self.layers: Any = torch.nn.ModuleList(Layer(each, kernels) for each in base.layers)
        self.norm = Norm(base.norm, kernels)

    @staticmethod
    def suits(network: Any) -> bool:
        config, weight = network.config, network.lm_head.weight
        is_plain = not getattr(config, "quantization_config", None) and config.model_type in FAMILIES
        return is_plain and config.hidden_act == "silu" and (gpu.suits(weight) or jit.suits(weight))

    def forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        layout: StepLayout,
        layers: Container[int],
        logit_rows: torch.Tensor,
    ) -> tuple[dict[int, torch.Tensor], torch.Tensor]:
        update, kept = self.embedding(tokens), {}
        states = torch.zeros_like(update, dtype=torch.float32)
        angles = [each[0].contiguous() for each in self.rotary(states, positions[None])]
        for number, layer in enumerate(self.layers):
            states, normed = layer.first_norm(states, update)
            if number in layers:
                kept[number] = states
            states, normed = layer.second_norm(states, layer.attend(normed, angles, layout))
            update = layer.feed_forward(normed)
        kept[len(self.layers)] = last = self.norm(states, update)[1]
        return kept, self.head(last[logit_rows]) if len(logit_rows) else torch.empty(0)
