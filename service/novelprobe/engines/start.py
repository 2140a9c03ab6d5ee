"""Starts an engine by name."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from novelprobe.engines.protocol import Engine
from novelprobe.errors import InputError
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import Reader
from novelprobe.settings import EngineName


def start_engine(
    model: HostedModel,
    name: EngineName,
    arguments: Mapping[str, Any],
    layers: Sequence[int] | None = None,
    readers: Sequence[Reader] = (),
) -> Engine:
    """`layers` are those that readers will ask for; by default, all.

    A job may bring any reader, but those named here are loaded before the KV cache takes the GPU's memory.
    """
    if not find_spec(name):
        raise InputError(f"--engine {name} needs the {name} extra: pip install '.[{name}]'.")
    start: Callable[..., Engine] = import_module(f"{__package__}.{name}.engine").start
    return start(model, arguments, model.all_layers if layers is None else layers, readers)
