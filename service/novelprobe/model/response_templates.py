"""Finds how a model marks its reasoning and its calls, as a response template for transformers' parser."""

import re
from typing import Any

from novelprobe.model.template import QUESTION, ChatTemplate

type Spec = dict[str, Any]

NAME = r"(?P<name>[\w.-]{1,64})"
WHOLE_CALL = {"content": "json", "repeats": True, "transform": {"function": "{content}"}}
NAMED_CALL = WHOLE_CALL | {"transform": {"function": {"name": "{name}", "arguments": "{content}"}}}

# For each field, by a marker in the chat template. The first marker that is found decides.
FIELDS: dict[str, dict[str, Spec]] = {
    "content": {
        "<|channel|>": {
            "open": ["<|channel|>final<|message|>", "<|channel|>commentary<|message|>"],
            "close": "<|end|>",
        },
        "": {},
    },
    "reasoning": {
        "<|channel|>": {"open": "<|channel|>analysis<|message|>", "close": "<|end|>"},
        "</think>": {"open": "<think>", "close": "</think>"},
        "[/THINK]": {"open": "[THINK]", "close": "[/THINK]"},
    },
    "tool_calls": {
        "<|channel|>": NAMED_CALL
        | {"open_pattern": rf"to=functions\.{NAME}.{{0,64}}?<\|message\|>", "close": ["<|call|>", "<|end|>"]},
        "<tool_call>": WHOLE_CALL | {"open_pattern": r"\s*<tool_call>", "close": "</tool_call>"},
        "[ARGS]": NAMED_CALL
        | {
            "open_pattern": rf"\[TOOL_CALLS\]{NAME}(?:\[CALL_ID\]\w{{0,64}})?\[ARGS\]",
            "close_pattern": r"(?=\[TOOL_CALLS\])",
        },
        "[TOOL_CALLS]": {
            "open": "[TOOL_CALLS]",
            "content": "json",
            "transform_each": True,
            "transform": {"function": {"name": "{name}", "arguments": "{arguments}"}},
        },
        # Llama 3 has no marker for a call: it is an answer that is one JSON object.
        "ipython": NAMED_CALL
        | {
            "open_pattern": r'^\s*(?:<\|python_tag\|>)?\{(?:"type": "function", )?'
            rf'"name": "{NAME}", "parameters":',
            "close_pattern": r"\}\s*\Z",
        },
    },
}
# Mistral's templates add nothing to prompt an answer.
ENDS_OF_QUESTIONS = ["[/INST]", "[/TOOL_RESULTS]"]
THINKING_MARK = re.compile(r"</?think>.*", re.DOTALL)


def find_response_template(tokenizer: Any, template: ChatTemplate) -> Spec:
    """The tokenizer's own, else the one that transformers has for the model's type, else one of ours."""
    from transformers import PreTrainedConfig
    from transformers.cli.serving.utils import get_response_template

    config, _ = PreTrainedConfig.get_config_dict(tokenizer.name_or_path)
    typed = PreTrainedConfig.from_dict({"model_type": config.get("model_type", "")})
    return get_response_template(tokenizer, typed) or _by_markers(template)


def _by_markers(template: ChatTemplate) -> Spec:
    source = template.source() + template.source([{}])
    fields = {
        name: field
        for name, choices in FIELDS.items()
        if (field := next((each for marker, each in choices.items() if marker in source), None)) is not None
    }
    asked, prompted = (template.render([QUESTION], (), {}, add_generation_prompt=on) for on in (False, True))
    header = THINKING_MARK.sub("", prompted[len(asked) :]) if prompted.startswith(asked) else ""
    return {"start_anchor": header or ENDS_OF_QUESTIONS, "fields": fields}
