"""Reads one chat message, in any API's spelling, as a turn."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from novelprobe.errors import InputError
from novelprobe.files.cells import decoded, is_blank, prose_in, texts_in, unescaped

SPELLINGS = {
    "system": "system developer",
    "user": "user human prompter customer",
    "assistant": "assistant gpt chatgpt ai bot chatbot model bing bard function_call tool_call reasoning",
    "tool": "tool function observation ipython tool_result tool_response function_call_output",
}
ROLES = {name: role for role, names in SPELLINGS.items() for name in names.split()}
ROLE_KEYS = ("role", "from", "speaker", "sender")
CONTENT_KEYS = ("content", "value", "text", "parts", "message", "refusal")
CALL_KEYS = ("tool_calls", "function_call", "functionCall", "function", "functionResponse")
PAYLOAD_KEYS = ("arguments", "args", "input", "output", "response")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "summary")
TEXT_KEYS = (*CONTENT_KEYS, *CALL_KEYS, *PAYLOAD_KEYS)


class Turn(NamedTuple):
    role: str  # system, user, assistant or tool
    content: str
    reasoning: str = ""  # written, and so judged, but later turns do not see it


def joined(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def role_of(value: Any) -> str | None:
    """None if the value is not a message."""
    if not isinstance(value, dict):
        return None
    if "lc" in value and isinstance(value.get("id"), list) and value["id"]:  # LangChain names the class
        kind = str(value["id"][-1]).removesuffix("Chunk").removesuffix("Message").casefold()
        return ROLES.get(kind) or role_of(value.get("kwargs"))
    has_text = any(key in value for key in (*TEXT_KEYS, *REASONING_KEYS, "data"))
    for key in ROLE_KEYS:
        if isinstance(name := value.get(key), str) and (role := ROLES.get(name.strip().casefold())):
            return role if has_text or role == "assistant" or len(value) == 1 else None
    return ROLES.get(str(value.get("type"))) if has_text else None


def read_message(message: dict[str, Any], role: str) -> Turn:
    for wrapper in ("kwargs", "data"):
        if isinstance(message.get(wrapper), dict):
            message = message | message[wrapper] | {wrapper: None}
    if str(message.get("from") or message.get("role")) in ("function_call", "tool_call"):  # the call is JSON
        message = {"arguments": [decoded(message.get(key)) for key in CONTENT_KEYS]}
    texts = _texts(message)
    content = "\n".join(dict.fromkeys(map(unescaped, texts) if role in ("assistant", "tool") else texts))
    if role != "assistant":
        return Turn(role, content)
    # Long text under a key that we do not know may be written text too.
    others = (text for key in REASONING_KEYS for text in _texts(message.get(key)))
    unknown = prose_in({key: each for key, each in message.items() if key not in TEXT_KEYS})
    return Turn(
        role, content, joined(text for text in dict.fromkeys((*others, *unknown)) if text not in content)
    )


def refuse_unknown_role(value: dict[str, Any]) -> None:
    """Taking such a message for the user's would leave it unjudged."""
    for key in ("role", "from", "speaker", "sender", "author"):
        if key in value and any(each in value for each in CONTENT_KEYS):
            raise InputError(f"a message's {key} is {str(value[key])[:40]!r}, which is not a known role")


def _texts(value: Any) -> Iterator[str]:
    """The text of a message's content, parts and tool calls, in order."""
    if isinstance(value, list):
        for part in value:
            yield from _texts(part)
    elif not isinstance(value, dict):
        yield from texts_in(value)
    else:
        is_part = "role" not in value and "type" in value
        keys = [
            key for key in (*TEXT_KEYS, *(("thinking",) if is_part else ())) if not is_blank(value.get(key))
        ]
        for key in keys:
            yield from texts_in(decoded(value[key])) if key in PAYLOAD_KEYS else _texts(value[key])
        if not role_of(value):
            yield from prose_in({key: each for key, each in value.items() if key not in keys})
