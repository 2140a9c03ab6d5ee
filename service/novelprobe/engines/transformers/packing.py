"""Lays weights out once for the fastest kernel, which more than doubles a CPU's speed on small batches."""

import os
from typing import Any

import torch

# torch and oneDNN each keep 1,024 compiled kernels, one for each batch size and layer shape: 0.7 GB in all.
# Compiling them again takes 3 ms a step, so enough are kept for the sizes that decoding takes.
for cache_size in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
    os.environ.setdefault(cache_size, "160")

LEAST_ROWS = 4  # oneDNN rounds a lone row differently from a batch's, and is slower on two or three


class HalfStoredLinear(torch.nn.Module):
    """Computes in float32 from weights that are stored in 16 bits, so each step reads half the bytes."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)

    @staticmethod
    def suits(weight: torch.Tensor) -> bool:
        """Only if nothing is lost, as is the case for a model that was published in 16 bits."""
        if weight.dtype != torch.float32 or torch.backends.quantized.engine not in ("x86", "fbgemm"):
            return False
        return bool(torch.dist(weight.half().float(), weight) <= torch.finfo().eps * weight.norm())

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.quantized.linear_dynamic_fp16.default(inputs, self._packed)
        return outputs


class OneDnnLinear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach())
        self._bias = None if bias is None else bias.detach()

    @staticmethod
    def suits(weight: torch.Tensor) -> bool:
        if not torch.backends.mkldnn.is_available():
            return False
        if weight.dtype == torch.bfloat16:
            return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
        return weight.dtype == torch.float32

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.ndim == 2 and (rows := len(inputs)) < LEAST_ROWS:
            return self.forward(torch.nn.functional.pad(inputs, (0, 0, 0, LEAST_ROWS - rows)))[:rows]
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise.default(
            inputs, self._weight, self._bias, "none", [], ""
        )
        return outputs


class PlainLinear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._weight, self._bias = weight, bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(inputs, self._weight, self._bias)


class JoinedLinears(torch.nn.ModuleList):
    """Layers with the same input, whose outputs lie side by side. Packing makes them one product."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([linear(inputs) for linear in self], dim=-1)


def pack_linears(module: torch.nn.Module) -> None:
    for name in [name for name, _ in module.named_children()]:
        child = getattr(module, name)
        if isinstance(child, JoinedLinears):
            parts: list[Any] = list(child)
            weight = torch.cat([each.weight for each in parts])
            bias = None if parts[0].bias is None else torch.cat([each.bias for each in parts])
        elif type(child) is torch.nn.Linear and child.weight.is_cpu:
            weight, bias = child.weight, child.bias
        else:
            pack_linears(child)
            continue
        kinds = [each for each in (HalfStoredLinear, OneDnnLinear) if weight.is_cpu and each.suits(weight)]
        if kinds or isinstance(child, JoinedLinears):
            setattr(module, name, [*kinds, PlainLinear][0](weight, bias))
