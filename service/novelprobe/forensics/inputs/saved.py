"""Keeps vectors by a hash of what they were made from, so that a second or a killed run repeats no work."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import numpy as np
import xxhash
from tqdm import tqdm

from novelprobe.files.store import ArrayStore, cache_folder
from novelprobe.model.readers import Floats

STORE_FILE = "embeddings-1.sqlite"


def key_of(*parts: str | bytes) -> str:
    digests = (xxhash.xxh3_128_digest(part.encode() if isinstance(part, str) else part) for part in parts)
    return xxhash.xxh3_128_hexdigest(b"".join(digests))


def saved_or_made[Item](
    keys: Sequence[str],
    items: Sequence[Item],
    make: Callable[[list[Item]], Iterable[Floats]],
    description: str,
) -> Floats:
    """`make` gets the items that are not saved yet, if any, and yields a matrix for each."""
    with closing(ArrayStore(cache_folder() / STORE_FILE, "embeddings")) as store:
        if missing := {key: item for key, item in zip(keys, items, strict=True) if key not in store}:
            made = tqdm(make(list(missing.values())), description, len(missing), mininterval=2, delay=1)
            for key, matrix in zip(missing, made, strict=True):
                store[key] = {"vectors": np.ascontiguousarray(matrix, np.float32)}
        row_type = np.dtype((np.float32, store[keys[0]]["vectors"].shape))
        return np.fromiter((store[key]["vectors"] for key in keys), row_type, len(keys))
