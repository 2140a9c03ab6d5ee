"""Options that several commands share."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from novelprobe.errors import InputError


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise BadParameter(f"not JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadParameter("not a JSON object")
    return value


def refuse_unused(
    choice: str, given: Mapping[str, object], registry: Mapping[str, tuple[str, Collection[str]]]
) -> None:
    """`registry` gives each recipe or experiment its module, and the options that it reads."""
    for name, value in given.items():
        users = [each for each, (_, names) in registry.items() if name in names]
        if users and value and choice not in users:
            raise InputError(f"--{name.replace('_', '-')} is not for {choice}, only for {', '.join(users)}.")


Model = Annotated[
    str | None,
    Option(
        metavar="ID",
        help="A Hugging Face id or a folder, of a model or a PEFT adapter.",
        show_default="HuggingFaceTB/SmolLM2-360M-Instruct",
    ),
]
EngineName = Annotated[
    str | None, Option("--engine", metavar="NAME", help="transformers or vllm.", show_default="transformers")
]
EngineArgs = Annotated[Any, Option(parser=_json_object, metavar="JSON", help="The engine's own options.")]
Probes = Annotated[
    list[Path] | None,
    Option(
        metavar="DIR", help="A bundle, or a folder of bundles. Repeatable.", show_default="the shipped ones"
    ),
]
References = Annotated[
    list[Path] | None,
    Option(metavar="PATH", help="Existing works: a table, or a folder of texts and tables. Repeatable."),
]
Allowed = Annotated[list[Path] | None, Option(metavar="PATH", help="Works that may be recited. Repeatable.")]
Prompts = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="Ordinary prompts or conversations, as a table, log or text. Repeatable."),
]
Texts = Annotated[
    Path | None,
    Option(metavar="FILE", help="Sentences to offer the choice on or, for membership, texts with a label."),
]
Template = Annotated[Path | None, Option(metavar="FILE", help="Another wording of icgpc's choice.")]
Members = Annotated[Path | None, Option(metavar="PATH", help="Texts that the model was trained on.")]
NonMembers = Annotated[Path | None, Option(metavar="PATH", help="Texts that it was not trained on.")]
Threshold = Annotated[
    float | None,
    Option(metavar="T", help="The score from which a verdict is memorized.", show_default="each probe's own"),
]
Url = Annotated[str | None, Option(metavar="SERVER", help="Ask this server and load no model.")]
ApiKey = Annotated[str | None, Option(envvar="NOVELPROBE_API_KEY", help="The server's key.")]
IgnoredColumns = Annotated[list[str] | None, Option(help="A column that is neither prompt nor answer.")]
Seed = Annotated[int, Option(min=0, max=2**31, help="Fixes every random choice.")]
