"""The probes' networks. Each maps states [batch, layers, hidden] to logits [batch]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class EncoderSize:
    width: int
    depth: int
    heads: int


# The paper describes the first in appendix C, and reports running the second in G.1.
PAPER_SIZES = {"large": EncoderSize(256, 4, 4), "small": EncoderSize(32, 1, 1)}


class Standardise(nn.Module):
    """A few features of a hidden state dwarf the rest, and would otherwise decide everything."""

    mean: Tensor
    scale: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        deviation, mean = torch.std_mean(sample.float(), dim=0)
        self.register_buffer("mean", mean)
        # What training never saw vary, such as the last token's embedding, is left out.
        self.register_buffer("scale", torch.where(deviation > 1e-4, 1 / deviation, 0.0))

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.mean) * self.scale


class LayerEncoder(nn.Module):
    """The paper's network: it reads a token's layers as a sequence."""

    positions: Tensor

    def __init__(self, sample: Tensor, size: EncoderSize, standardised: bool = True) -> None:
        super().__init__()
        _, layers, hidden = sample.shape
        width = size.width
        self.standardise = Standardise(sample) if standardised else nn.Identity()
        self.project = nn.Linear(hidden, width)
        angles = torch.arange(layers)[:, None] * torch.exp(
            torch.arange(0, width, 2) * (-math.log(1e4) / width)
        )
        self.register_buffer("positions", torch.stack((angles.sin(), angles.cos()), dim=-1).flatten(1))
        block = nn.TransformerEncoderLayer(width, size.heads, 4 * width, batch_first=True)
        self.encoder = nn.TransformerEncoder(
            block, size.depth, nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.head = nn.Sequential(
            nn.Linear(3 * width, width),
            nn.GELU(),
            nn.Linear(width, width // 2),
            nn.GELU(),
            nn.Linear(width // 2, 1),
        )

    def forward(self, states: Tensor) -> Tensor:
        encoded = self.encoder(
            self.project(self.standardise(states)) + self.positions
        )  # [batch, layers, width]
        pooled = torch.cat((encoded.mean(dim=1), encoded.amax(dim=1), encoded[:, -1]), dim=1)
        logits: Tensor = self.head(pooled).squeeze(1)
        return logits


class Perceptron(nn.Module):
    """One hidden layer over a few layers' states, side by side."""

    def __init__(self, sample: Tensor, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Standardise(sample),
            nn.Flatten(),
            nn.Linear(sample[0].numel(), width),
            nn.GELU(),
            nn.Linear(width, 1),
        )

    def forward(self, states: Tensor) -> Tensor:
        logits: Tensor = self.layers(states).squeeze(1)
        return logits


def log_share(estimate: Tensor) -> Tensor:
    """A regression's estimate of a rare event can fall below zero; this bends it towards a logit."""
    return nn.functional.softplus(estimate.clamp(min=-0.2), beta=50).log()


class Line(nn.Module):
    def __init__(self, standardise: Standardise, coefficients: Tensor, intercept: float) -> None:
        super().__init__()
        self.standardise, self.intercept = standardise, intercept
        self.coefficients = nn.Parameter(coefficients)

    def forward(self, states: Tensor) -> Tensor:
        estimates: Tensor = self.standardise(states).flatten(1) @ self.coefficients + self.intercept
        return estimates


class ShareLine(Line):
    def forward(self, states: Tensor) -> Tensor:
        return log_share(super().forward(states))


class Ensemble(nn.Module):
    """The mean of some perceptrons, as one wider network. It runs at every step, where each call counts."""

    def __init__(self, members: Sequence[Any]) -> None:
        super().__init__()
        weights, biases = [], []
        for standardise, _, first, _, _ in (member.layers for member in members):
            weights.append(weight := first.weight.double() * standardise.scale.flatten())
            biases.append(first.bias - weight @ standardise.mean.flatten().double())
        lasts = [member.layers[-1] for member in members]
        self.first = _linear(torch.cat(weights), torch.cat(biases))
        self.last = _linear(
            torch.cat([last.weight for last in lasts], dim=1) / len(lasts),
            torch.stack([last.bias for last in lasts]).mean(dim=0),
        )

    def forward(self, states: Tensor) -> Tensor:
        logits: Tensor = self.last(nn.functional.gelu(self.first(states.flatten(1)))).squeeze(1)
        return logits


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0])
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear


class Blend(nn.Module):
    """A weighted sum of networks that each read one of the layers, in order."""

    def __init__(self, members: list[nn.Module], weights: list[float]) -> None:
        super().__init__()
        self.members, self.weights = nn.ModuleList(members), weights

    def forward(self, states: Tensor) -> Tensor:
        pairs = enumerate(zip(self.members, self.weights, strict=True))
        return torch.stack([weight * member(states[:, at, None]) for at, (member, weight) in pairs]).sum(
            dim=0
        )


class Scorer(nn.Module):
    """What is exported: a network's logit as a probability. A negative slope swaps the labels."""

    def __init__(self, network: nn.Module, slope: float = 1.0, intercept: float = 0.0) -> None:
        super().__init__()
        self.network, self.slope, self.intercept = network, slope, intercept

    def forward(self, states: Tensor) -> Tensor:
        return torch.sigmoid(self.network(states) * self.slope + self.intercept)
