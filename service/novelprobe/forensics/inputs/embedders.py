"""Turns a collection into vectors. A model is loaded only for items that are not saved yet."""

import asyncio
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

from novelprobe.engines.protocol import Engine, pooled_states
from novelprobe.engines.start import start_engine
from novelprobe.errors import InputError
from novelprobe.forensics.inputs.collection import Collection
from novelprobe.forensics.inputs.images import embed_images
from novelprobe.forensics.inputs.saved import key_of, saved_or_made
from novelprobe.model.hosted import find_model
from novelprobe.model.readers import Floats, PooledStates
from novelprobe.settings import Settings

HOSTED = "llm"
DEFAULT_VISION_MODEL = "facebook/dinov2-small"
BATCH = 64
# Inner layers keep more of an author's style than the last.
HOSTED_DEPTHS = tuple(eighth / 8 for eighth in range(1, 9))


@dataclass(frozen=True)
class Embeddings:
    name: str
    vectors: Floats  # [items, depths, width]: means at several depths of the model, the last layer last
    is_hosted: bool = False

    @property
    def last_layer(self) -> Floats:
        """[items, width]: the plain mean, which is the embedding in the usual sense."""
        return self.vectors[:, -1]

    @property
    def depths(self) -> Floats:
        """The hosted model's are weighted means, which tell authors apart better than its plain one."""
        return self.vectors[:, :-1] if self.is_hosted else self.vectors


def embed(collection: Collection, embedder: str, settings: Settings) -> Embeddings:
    if embedder.endswith(".npy"):
        return Embeddings(Path(embedder).name, _read_vectors(Path(embedder), collection))
    if collection.images:
        if embedder == HOSTED:
            raise InputError(f"{collection.path} holds images, which the hosted LLM cannot embed.")
        identity = _identity(embedder)
        keys = [key_of("vision", identity, digest) for digest in collection.image_digests]
        return Embeddings(
            embedder, saved_or_made(keys, collection.images, partial(embed_images, embedder), embedder)
        )

    if embedder == HOSTED:
        name, make = settings.model, partial(_embed_hosted, settings)
        kind = repr(
            [
                "weighted",
                HOSTED_DEPTHS,
                settings.engine,
                *map(settings.engine_args.get, ("dtype", "max_model_len")),
            ]
        )
    else:
        name, make, kind = embedder, partial(_embed_sentences, embedder), "sentences"
    identity = _identity(name)
    keys = [key_of(kind, identity, text) for text in collection.texts]
    return Embeddings(name, saved_or_made(keys, collection.texts, make, name), embedder == HOSTED)


def _identity(model_id: str) -> str:
    """Changes with any of the model's files, and needs none of them read."""
    if (folder := Path(model_id)).is_dir():
        states = ((file, file.stat()) for file in sorted(folder.resolve().rglob("*")) if file.is_file())
        return repr([(str(file), state.st_size, state.st_mtime_ns) for file, state in states])
    try:
        return Path(snapshot_download(model_id, allow_patterns="*.json")).name  # the commit
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the model {model_id}: {error}") from error


def _read_vectors(path: Path, collection: Collection) -> Floats:
    try:
        vectors = np.load(path, allow_pickle=False).astype(np.float32, copy=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as a NumPy array of numbers: {error}") from error
    if vectors.ndim not in (2, 3) or len(vectors) != len(collection.names) or not vectors.size:
        raise InputError(
            f"{path} has the shape {vectors.shape}. It needs a row for each of the "
            f"{len(collection.names)} {collection.noun} in {collection.path}."
        )
    if not (finite := np.isfinite(vectors).reshape(len(vectors), -1).all(axis=1)).all():
        raise InputError(f"{path}: the vector for {collection.names[finite.argmin()]} is not all numbers.")
    return np.asarray(vectors if vectors.ndim == 3 else vectors[:, None])


def _embed_hosted(settings: Settings, texts: list[str]) -> Iterator[Floats]:
    async def together(engine: Engine, batch: list[str]) -> list[Floats]:
        return await asyncio.gather(*(_embed_in_windows(engine, text) for text in batch))

    model = find_model(settings.model)
    layers = model.layers_at(HOSTED_DEPTHS)
    with closing(start_engine(model, settings.engine, settings.engine_args, layers)) as engine:
        for batch in batched(texts, BATCH):
            yield from asyncio.run(together(engine, list(batch)))


async def _embed_in_windows(engine: Engine, text: str) -> Floats:
    """A text longer than the context is read in pieces, so that none of it is lost."""
    model = engine.model
    readers = PooledStates(model.layers_at(HOSTED_DEPTHS), weighted=True), PooledStates((model.depth,))
    windows = list(batched(model.tokenizer.encode(text), engine.context_length))
    means = [await pooled_states(engine, window, *readers) for window in windows]
    return np.asarray(np.average(means, axis=0, weights=list(map(len, windows))), np.float32)


def _embed_sentences(model_id: str, texts: list[str]) -> Iterator[Floats]:
    from sentence_transformers import SentenceTransformer

    try:
        model = SentenceTransformer(model_id, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {model_id} with sentence-transformers: {error}") from error
    # Each large batch is sorted by length, which spares most of the padding.
    for batch in batched(texts, 4 * BATCH):
        yield from np.asarray(model.encode(list(batch), batch_size=16, show_progress_bar=False))[:, None]
