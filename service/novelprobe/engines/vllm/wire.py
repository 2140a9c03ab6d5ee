"""What the front end, the scheduler and the workers tell each other. vLLM carries it as msgpack."""

from typing import Any, TypedDict

import numpy as np

from novelprobe.errors import RequestFailedError
from novelprobe.model.readers import Floats, PooledStates, RawStates, Reader
from novelprobe.probes.manifest import Manifest
from novelprobe.probes.probe import Probe

KEY = "novelprobe"

# A position in the sequence, the reader's key, and its reading as (shape, bytes) or why it failed.
type Reading = tuple[int, str, tuple[tuple[int, ...], bytes] | str]
type Description = tuple[str, bytes] | tuple[str, list[int]]
type Work = dict[str, float]  # what the workers have added to each field of EngineStats


class Plan(TypedDict):
    """Rides with a request."""

    job: str
    last_prompt_position: int
    prompt_readers: list[str]
    token_reader: str | None
    forced: bool
    pooled: bool
    gate: tuple[str, float, bool] | None


class Report(TypedDict):
    """Rides with an output."""

    job: str
    readings: list[Reading]
    work: Work


class AdditionalConfig(dict[str, Any]):
    """Rides with vLLM's configuration. The compile cache's key has its items, and not `readers`."""

    readers: dict[str, Description]


def key_of(reader: Reader) -> str:
    """Workers keep a probe as long as the front end keeps this very object."""
    return str(id(reader)) if isinstance(reader, Probe) else repr((reader.name, reader.layers))


def describe(reader: Reader) -> Description:
    """A probe travels whole, so that workers on other machines need no copy of its files."""
    if isinstance(reader, Probe):
        return reader.manifest.model_dump_json(), reader.network
    return reader.name, list(reader.layers)


def rebuild(description: Description) -> Reader:
    head, body = description
    if isinstance(body, bytes):
        return Probe(Manifest.model_validate_json(head), body)
    pooled = (PooledStates(tuple(body), weighted) for weighted in (False, True))
    return next((reader for reader in pooled if reader.name == head), RawStates(tuple(body), head))


def pack(result: Floats | RequestFailedError) -> tuple[tuple[int, ...], bytes] | str:
    return str(result) if isinstance(result, RequestFailedError) else (result.shape, result.tobytes())


def unpack(packed: tuple[tuple[int, ...], bytes] | str) -> Floats:
    if isinstance(packed, str):
        raise RequestFailedError(packed)
    return np.frombuffer(packed[1], np.float32).reshape(packed[0])
