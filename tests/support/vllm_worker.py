"""What the tests add to vLLM's workers, which import this as their `worker_extension_cls`.

Our CPU build of vLLM lacks the kernels for experts and for delta nets, so plain torch does their arithmetic.
The layers around them, the routing and the caches stay vLLM's own.
"""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import conv1d, silu, softplus
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.fused_moe.experts import cpu_moe
from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention
from vllm.utils.torch_utils import LayerNameType, _resolve_layer_name


class Extension:
    def reader_names(self):
        return [reader.name for reader in self._readers.values()]


def run_experts(
    out, tokens, first, second, first_bias, second_bias, shares, chosen, activation, _, is_weighted
):
    def linear(weight, bias, inputs):
        return (weight[chosen] @ inputs[..., None])[..., 0] + (0 if bias is None else bias[chosen])

    inner = linear(first, first_bias, tokens[:, None])
    if activation == "swigluoai":
        gate, up = inner[..., ::2].clamp(max=7), inner[..., 1::2].clamp(-7, 7)
        inner = (up + 1) * gate * torch.sigmoid(1.702 * gate)
    else:
        gate, up = inner.chunk(2, dim=-1)
        inner = up * silu(gate)
    out.copy_((linear(second, second_bias, inner) * (1 if is_weighted else shares[..., None])).sum(dim=1))


def run_delta_net(mixed: Tensor, b: Tensor, a: Tensor, core_attn_out: Tensor, name: LayerNameType) -> None:
    context, name = get_forward_context(), _resolve_layer_name(name)
    if context.attn_metadata is None:
        return
    layer, step = context.no_compile_layers[name], context.attn_metadata[name]
    decay = -layer.A_log.exp() * softplus(a + layer.dt_bias)
    for row, (start, end) in enumerate(pairwise(step.non_spec_query_start_loc.tolist())):
        past, state = (cache[step.non_spec_state_indices_tensor[row]] for cache in layer.kv_cache)
        if step.has_initial_state is not None and not step.has_initial_state[row]:
            past.zero_(), state.zero_()
        window = torch.cat([past.view(-1, mixed.shape[1]), mixed[start:end]])
        past.copy_(window[end - start :].view_as(past))
        convolved = silu(conv1d(window.T, layer.conv1d.weight, groups=mixed.shape[1])).T
        query, key, value = layer.rearrange_mixed_qkv(convolved)
        query, key = (each.repeat_interleave(value.shape[2] // key.shape[2], dim=2) for each in (query, key))
        gates = decay[None, start:end], b[None, start:end].sigmoid()
        core_attn_out[start:end], state[:] = torch_recurrent_gated_delta_rule(
            query, key, value, *gates, state[None], output_final_state=True, use_qk_l2norm_in_kernel=True
        )


cpu_moe.cpu_prepack_moe_weight, cpu_moe.cpu_fused_moe = lambda weight, _: weight.data, run_experts
gdn_attention.cpu_gdn_attention_core = run_delta_net
