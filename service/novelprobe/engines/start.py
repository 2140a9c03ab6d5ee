"""Starts an engine by name."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from pydantic import ValidationError

from novelprobe.engines.hosted import HostedModel
from novelprobe.engines.protocol import Engine
from novelprobe.errors import InputError

EngineName: TypeAlias = Literal["transformers"]


def start_engine(model: HostedModel, name: EngineName, arguments: Mapping[str, Any]) -> Engine:
    from novelprobe.engines.transformers.engine import TransformersEngine
    from novelprobe.engines.transformers.loading import EngineOptions

    try:
        options = EngineOptions.model_validate(arguments)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"--engine-args: {problem['loc'][0]}: {problem['msg']}. "
            f"The options are {', '.join(EngineOptions.model_fields)}."
        ) from error
    return TransformersEngine(model, options)
