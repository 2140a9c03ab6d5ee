"""A text's embedding, which is the mean of the hosted model's last layer, and a classifier's label for it."""

from pydantic import BaseModel

from novelprobe.engines.cpu_share import in_thread
from novelprobe.engines.protocol import pooled_states
from novelprobe.engines.reading import read_each
from novelprobe.errors import InputError, RequestFailedError
from novelprobe.model.readers import Floats, PooledStates
from novelprobe.probes.classifier import TextClassifier
from novelprobe.probes.probe import Probe
from novelprobe.serving.auditor import Auditor


class Attribution(BaseModel):
    label: str
    probabilities: dict[str, float]
    cached: bool


async def embed(auditor: Auditor, text: str, scope: str) -> tuple[Floats, int]:
    """The vector and its number of tokens. It is never cached: much of a text can be read back from it."""
    tokens = await auditor.inputs.tokenize(text, scope, "input")
    reader = PooledStates((auditor.engine.model.depth,))
    (vector,) = await pooled_states(auditor.engine, tokens, reader, scope=scope)
    return vector, len(tokens)


def classifier_of(auditor: Auditor) -> Probe:
    if not (classifier := auditor.probes.of_kind("classifier")):
        raise InputError(
            "No classifier is loaded. Fit one with `novelprobe analyze INPUT --label COLUMN --output DIR`, "
            "then serve with `--probe DIR/classifier`."
        )
    return classifier


async def attribute(auditor: Auditor, classifier: Probe, text: str, scope: str) -> Attribution:
    reader = TextClassifier(classifier, text.strip())  # as `analyze` reads it
    tokens = await auditor.inputs.tokenize(reader.text, scope, "input")

    async def classify() -> list[float]:
        pooling = PooledStates(classifier.layers, weighted=True)
        states = await pooled_states(auditor.engine, tokens, pooling, scope=scope)
        (result,) = await in_thread(lambda: read_each(reader, states[None]))
        if isinstance(result, RequestFailedError):
            raise result
        return list(map(float, result))

    # Texts with the same tokens can differ in their terms.
    key = auditor.scoring.key([classifier], scope, tokens, reader.text)
    scores, cached = await auditor.scoring.remembered(key, classify)
    probabilities = dict(zip(classifier.manifest.labels, scores, strict=True))
    label = max(probabilities, key=probabilities.__getitem__)
    auditor.metrics.count_attribution(label)
    return Attribution(label=label, probabilities=probabilities, cached=cached)
