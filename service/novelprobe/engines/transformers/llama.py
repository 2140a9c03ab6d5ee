"""The forward pass of Llama and its kin on a CPU, in eight calls a layer where transformers makes sixty."""

from collections.abc import Container
from typing import Any

import numpy as np
import torch

from novelprobe.engines.transformers import jit, kernels
from novelprobe.engines.transformers.attention import StepLayout
from novelprobe.engines.transformers.jit import Array, array
from novelprobe.engines.transformers.packing import JoinedLinears

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")


class Norm:
    def __init__(self, norm: Any) -> None:
        self._weight, self._epsilon = norm.weight.float().numpy(), norm.variance_epsilon

    def __call__(self, states: Array, update: torch.Tensor) -> tuple[Array, torch.Tensor]:
        """Adds the update to the residual stream, which stays in float32. Gives the sum and its norm."""
        summed, normed = np.empty_like(states), torch.empty_like(update)
        kernels.add_and_normalize(states, array(update), self._weight, self._epsilon, summed, array(normed))
        return summed, normed


class Layer(torch.nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention, mlp, config = layer.self_attn, layer.mlp, layer.self_attn.config
        self.first_norm, self.second_norm = Norm(layer.input_layernorm), Norm(layer.post_attention_layernorm)
        self.qkv = JoinedLinears([attention.q_proj, attention.k_proj, attention.v_proj])
        self.gate_up = JoinedLinears([mlp.gate_proj, mlp.up_proj])
        self.out, self.down = attention.o_proj, mlp.down_proj
        self.head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        self.queries, self.keys = config.num_attention_heads, config.num_key_value_heads
        self.head_size, self.scaling = attention.head_dim, attention.scaling
        self.rotates = getattr(attention, "use_rope", True)
        everywhere = config.sliding_window if config.model_type == "mistral" else None
        self.window = getattr(attention, "sliding_window", everywhere)

    def attend(self, normed: torch.Tensor, angles: list[Array], layout: StepLayout) -> torch.Tensor:
        heads = self.qkv.forward(normed).view(len(normed), -1, self.head_size)
        if self.head_norms:
            for norm, part in zip(
                self.head_norms, heads.split([self.queries, self.keys, self.keys], 1), strict=False
            ):
                part.copy_(norm(part))
        if self.rotates:
            kernels.rotate(array(heads), self.queries + self.keys, *angles)
        mixed = layout.attend(self, heads, self.queries, self.scaling, self.window)
        update: torch.Tensor = self.out.forward(mixed.flatten(1))
        return update

    def feed_forward(self, normed: torch.Tensor) -> torch.Tensor:
        both = self.gate_up.forward(normed)
        gated = both.new_empty((len(both), both.shape[1] // 2))
        kernels.swiglu(array(both), array(gated))
        update: torch.Tensor = self.down.forward(gated)
        return update


class FusedLlama(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        base = network.model
        self.embedding, self.rotary, self.head = base.embed_tokens, base.rotary_emb, network.lm_head
        self.layers: Any = torch.nn.ModuleList(map(Layer, base.layers))
        self.norm = Norm(base.norm)

    @staticmethod
    def suits(network: Any) -> bool:
        config = network.config
        is_plain = not getattr(config, "quantization_config", None) and config.model_type in FAMILIES
        return is_plain and config.hidden_act == "silu" and jit.suits(network.lm_head.weight)

    def forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        layout: StepLayout,
        layers: Container[int],
        logit_rows: torch.Tensor,
    ) -> tuple[dict[int, torch.Tensor], torch.Tensor]:
        update, kept = self.embedding(tokens), {}
        states = np.zeros(update.shape, np.float32)
        angles = [each[0].numpy() for each in self.rotary(torch.empty(0), positions[None])]
        for number, layer in enumerate(self.layers):
            states, normed = layer.first_norm(states, update)
            if number in layers:
                kept[number] = torch.from_numpy(states)
            states, normed = layer.second_norm(states, layer.attend(normed, angles, layout))
            update = layer.feed_forward(normed)
        kept[len(self.layers)] = last = self.norm(states, update)[1]
        return kept, self.head(last[logit_rows]) if len(logit_rows) else torch.empty(0)
