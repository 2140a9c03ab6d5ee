"""Starts an engine by name."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Literal, TypeAlias

from novelprobe.engines.hosted import HostedModel
from novelprobe.engines.protocol import Engine
from novelprobe.errors import InputError

EngineName: TypeAlias = Literal["transformers", "vllm"]


def start_engine(
    model: HostedModel, name: EngineName, arguments: Mapping[str, Any], layers: Sequence[int] | None = None
) -> Engine:
    """`layers` are those that readers will ask for; by default, all."""
    if name == "transformers":
        from novelprobe.engines.transformers.engine import TransformersEngine
        from novelprobe.engines.transformers.loading import read_options

        return TransformersEngine(model, read_options(arguments))

    if not find_spec("vllm"):
        raise InputError("--engine vllm needs the vllm extra: pip install '.[vllm]'.")
    from novelprobe.engines.vllm.engine import VllmEngine

    return VllmEngine(model, arguments, model.all_layers if layers is None else layers)
