"""A text's embedding, which is the mean of the hosted model's last layer, and a classifier's label for it."""

from pydantic import BaseModel

from novelprobe.audit.auditor import Auditor
from novelprobe.engines.protocol import Floats, mean_states
from novelprobe.errors import InputError
from novelprobe.probes.probe import Probe


class Attribution(BaseModel):
    label: str
    probabilities: dict[str, float]
    cached: bool


async def embed(auditor: Auditor, text: str, scope: str) -> tuple[Floats, int]:
    """The vector and its number of tokens. It is never cached: much of a text can be read back from it."""
    tokens = await auditor.intake.tokenize(text, scope, "input")
    (vector,) = await mean_states(auditor.engine, tokens, (auditor.engine.model.depth,), scope)
    return vector, len(tokens)


def classifier_of(auditor: Auditor) -> Probe:
    if not (classifier := auditor.probes.classifier):
        raise InputError(
            "No classifier is loaded. Fit one with `novelprobe analyze INPUT --label COLUMN --output DIR`, "
            "then serve with `--probe DIR/classifier`."
        )
    return classifier


async def attribute(auditor: Auditor, classifier: Probe, text: str, scope: str) -> Attribution:
    tokens = await auditor.intake.tokenize(text.strip(), scope, "input")  # as `analyze` reads it
    scores, cached = await auditor.read_text(classifier, tokens, scope)
    probabilities = dict(zip(classifier.manifest.labels, scores, strict=True))
    label = max(probabilities, key=probabilities.__getitem__)
    auditor.metrics.count_attribution(label)
    return Attribution(label=label, probabilities=probabilities, cached=cached)
