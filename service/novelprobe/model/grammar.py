"""Writes the grammar that holds an answer to a schema or to a tool call, in llguidance's Lark dialect."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from novelprobe.errors import InputError
from novelprobe.model.channels import Channel, channel_of
from novelprobe.model.tokenizer import Chat, ChatTokenizer

# With free whitespace, a small model can pad an answer until it runs out of tokens.
ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# llguidance bounds a grammar's size, but not the time and memory that it spends on these two.
MAX_ARRAY_BOUND = 10_000
MAX_PATTERN_PROPERTIES = 16


def answer_grammar(tokenizer: ChatTokenizer, chat: Chat, open_channel: Channel | None) -> str | None:
    """Reasoning stays free. `open_channel` is the one that the prompt has opened."""
    form = chat.form
    if chat.ending == "open" and (form.must_call or form.schema is not None):
        raise InputError(
            "A schema or a forced call holds a whole answer, so it cannot continue a message.",
            "continue_final_message",
        )
    if form.must_call:
        functions = [tool["function"] for tool in chat.tools]
        _check_cost(functions)
        rules = [
            'answer: call ("\\n" call)*' if form.parallel_calls else "answer: call",
            "call: " + " | ".join(_call(at, each["name"]) for at, each in enumerate(functions)),
            *(
                f"arguments_{at}: {_json({'type': 'object'} | each['parameters'], each.get('strict'))}"
                for at, each in enumerate(functions)
            ),
        ]
    elif form.schema is not None:
        _check_cost(form.schema)
        or_calls = f" | {_call_marker(tokenizer)} <[*]>*" if chat.tools else ""
        rules = [f"answer: content{or_calls}", f"content: {_json(form.schema, form.is_strict)}"]
    else:
        return None
    grammar = "\n".join([f"start: {_before_content(tokenizer, open_channel)} answer", *rules])
    # llguidance would write such a spelling as its token, and then find that no text matches it.
    spells_token = any(
        added.content in grammar for added in tokenizer.added_tokens.values() if added.content.strip()
    )
    return '%llguidance {"no_forcing": true}\n' * spells_token + grammar


def _call(at: int, name: str) -> str:
    opening = f'{{"name": "{name}", "arguments": '
    return f'{json.dumps(opening)} arguments_{at} "}}"'


def _check_cost(schemas: object) -> None:
    patterns = 0
    for keyword, value in _entries(schemas):
        if keyword in ("minItems", "maxItems") and isinstance(value, int | float) and value > MAX_ARRAY_BOUND:
            raise InputError(f"A schema's {keyword} can be {MAX_ARRAY_BOUND} at most.")
        patterns += len(value) if keyword == "patternProperties" and isinstance(value, dict) else 0
    if patterns > MAX_PATTERN_PROPERTIES:
        raise InputError(f"Schemas can have {MAX_PATTERN_PROPERTIES} patternProperties at most.")


def _entries(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from value.items()
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _entries(each)


def _json(schema: Mapping[str, Any], is_strict: bool | None) -> str:
    options = ONE_LINE | {"lenient": not is_strict, "coerce_one_of": not is_strict}
    return "%json " + json.dumps({**schema, "x-guidance": options}, ensure_ascii=False)


def _before_content(tokenizer: ChatTokenizer, open_channel: Channel | None) -> str:
    if open_channel == "content":
        return ""
    template = tokenizer.response_template
    fields = {channel_of(name): field for name, field in template.fields.items()}

    def marker(spellings: list[str] | None) -> str:
        tokens = tokenizer.encode_markup(spellings[0]) if spellings else ()
        return " ".join(f"<[{token}]>" for token in tokens)

    content, reasoning, opening = fields.get("content"), fields.get("reasoning"), ""
    if content and content.open_re:
        opening = marker(content.open_literals or [tokenizer.content_opening or ""])
    if not (reasoning and reasoning.close_literals):
        return opening
    # Where content has a marker of its own, it is a message of its own.
    gap = marker(template.start_anchor_literals) if opening else r"/\s{1,4}/?"
    last = tokenizer.encode_markup(reasoning.close_literals[0])[0]
    banned = ",".join(map(str, sorted({last, *tokenizer.special_tokens})))
    thought = f"<[^{banned}]>* {marker(reasoning.close_literals)} {gap}"
    if open_channel == "reasoning":
        return f"{thought} {opening}"
    return f"({marker(reasoning.open_literals)} {thought})? {opening}" if reasoning.open_literals else opening


def _call_marker(tokenizer: ChatTokenizer) -> str:
    """The token with which the model begins a call, after which it writes freely."""
    pattern = tokenizer.response_template.fields["tool_calls"].open_re
    for token, added in tokenizer.added_tokens.items():
        if added.content.strip() and pattern.match(added.content, partial=True):
            return f"<[{token}]>"
    raise InputError(
        "This model has no token that begins a call, so it cannot choose between calling a tool and "
        "answering to a schema. Send one of the two, or set tool_choice to 'required' or 'none'.",
        "tools",
    )
