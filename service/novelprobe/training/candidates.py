"""The networks that compete to become a last-token probe."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from novelprobe.model.readers import Floats
from novelprobe.training.fitting import Schedule, fit_epochs, predict
from novelprobe.training.labelled import DecisionRule, Labelled
from novelprobe.training.networks import PAPER_SIZES, Blend, LayerEncoder, Line, Scorer, Standardise

PAPER, SMALL, LARGE = "small network, the paper's settings", "small network", "large network"
ONE_LAYER, EVERY_LAYER = "linear, one layer", "linear, all layers"
BEST_LAYERS = "linear, three best layers"
# Size, schedule, and whether states are standardised.
ENCODERS = {
    PAPER: (PAPER_SIZES["small"], Schedule(10, 16, 1e-5), False),
    SMALL: (PAPER_SIZES["small"], Schedule(10, 16, 3e-4), True),
    LARGE: (PAPER_SIZES["large"], Schedule(10, 16, 1e-4), True),
}
BLENDED_LAYERS = 3
PATIENCE = 2  # epochs
# The large network costs far more on every request, so it must win by more than validation's noise.
HANDICAPS = {LARGE: 0.05}


@dataclass(frozen=True)
class Candidate:
    kind: str
    network: torch.nn.Module
    layers: tuple[int, ...]

    @property
    def name(self) -> str:
        numbers = f" ({', '.join(map(str, sorted(self.layers)))})"
        return self.kind + numbers * (self.kind in (ONE_LAYER, BEST_LAYERS))

    def logits(self, states: torch.Tensor) -> Floats:
        return predict(self.network, states[:, self.layers])

    def auc(self, data: Labelled) -> float:
        return float(roc_auc_score(data.labels, self.logits(data.states)))

    def accuracy(self, data: Labelled) -> float:
        """On the task that it was trained for."""
        return float(DecisionRule(1, 0).correct(self.logits(data.states), data.labels).mean())

    def cut(self, validation: Labelled) -> DecisionRule:
        return DecisionRule.fit(self.logits(validation.states), validation.labels)

    def scorer(self, validation: Labelled) -> Scorer:
        """Spreads the logits over (0, 1), with the cut at one half."""
        cut = self.cut(validation)
        slope = 2 * cut.sign / max(float(self.logits(validation.states).std()), 1e-3)
        return Scorer(self.network, slope, -slope * cut.threshold)


def fit_encoder(kind: str, training: Labelled, validation: Labelled, seed: int) -> Candidate:
    """Keeps the epoch that is best on `validation`, and the latest of several that are."""
    size, schedule, standardised = ENCODERS[kind]
    torch.manual_seed(seed)
    network = LayerEncoder(training.states, size, standardised)
    current = Candidate(kind, network, tuple(range(training.states.shape[1])))
    targets = torch.from_numpy(training.labels).float()
    best, best_auc, best_epoch = current, 0.0, 0
    for epoch in fit_epochs(network, training.states, targets, torch.arange(len(targets)), schedule):
        if (auc := current.auc(validation)) >= best_auc:
            best, best_auc, best_epoch = copy.deepcopy(current), auc, epoch
        elif epoch - best_epoch >= PATIENCE:
            break
    return best


def fit_lines(training: Labelled) -> list[Candidate]:
    """A ridge regression on each layer after the embedding, then their mean."""
    layers = tuple(range(1, training.states.shape[1]))
    lines = []
    for layer in layers:
        standardise = Standardise(states := training.states[:, layer, None])
        ridge = Ridge(alpha=len(states)).fit(standardise(states)[:, 0].numpy(), training.labels * 2.0 - 1)
        lines.append(Line(standardise, torch.from_numpy(ridge.coef_).float(), float(ridge.intercept_)))
    mean = Line(
        Standardise(training.states[:, 1:]),
        torch.cat([line.coefficients.detach() for line in lines]) / len(lines),
        lines[0].intercept,
    )
    singles = [Candidate(ONE_LAYER, line, (layer,)) for line, layer in zip(lines, layers, strict=True)]
    return [*singles, Candidate(EVERY_LAYER, mean, layers)]


def choose(candidates: Iterable[Candidate], validation: Labelled) -> Candidate:
    """As in the paper, either mapping of the labels may be taken."""
    return max(candidates, key=lambda each: abs(each.auc(validation) - 0.5) - HANDICAPS.get(each.kind, 0))


def best_of_each_kind(candidates: list[Candidate], validation: Labelled) -> list[Candidate]:
    """Adds one more kind: a blend of the single layers that do best on `validation`."""
    kinds = dict.fromkeys(each.kind for each in candidates)
    finalists = [choose((each for each in candidates if each.kind == kind), validation) for kind in kinds]
    singles = [each for each in candidates if each.kind == ONE_LAYER]
    best = sorted(singles, key=lambda each: -abs(each.auc(validation) - 0.5))[:BLENDED_LAYERS]
    weights = [each.scorer(validation).slope for each in best]
    # The blend keeps the best layer's direction, so that its sign still means what training taught.
    weights = [weight / weights[0] for weight in weights]
    layers = tuple(each.layers[0] for each in best)
    if best:  # membership may have dropped every single layer
        finalists.append(Candidate(BEST_LAYERS, Blend([each.network for each in best], weights), layers))
    return finalists
