"""Turns a request's text into tokens, and refuses what does not fit the context."""

from collections.abc import Callable, Sequence

from cachetools import LRUCache

from novelprobe.engines.cpu_share import in_thread
from novelprobe.engines.protocol import Engine
from novelprobe.errors import InputError, TooLongError
from novelprobe.model.tokenizer import Prompt, prompt_text
from novelprobe.serving.cache import cache_key
from novelprobe.serving.usage import count_tokens

# Shorter texts are handled sooner than a thread could be handed them.
THREAD_CHARACTERS = 2000
# Rendering is a third of a cached verdict's cost.
RECENT_TOKENS = 500_000
ENTRY_OVERHEAD = 20  # in tokens
MAX_COMPLETION_CHARACTERS = 400_000  # a written answer is read in windows, so the context does not bound it


class InputProcessor:
    def __init__(self, engine: Engine) -> None:
        self._tokenizer, self._limit = engine.model.tokenizer, engine.context_length
        self._vocab_size = engine.model.vocab_size
        self._recent: LRUCache[str, tuple[int, ...]] = LRUCache(
            RECENT_TOKENS + self._limit, getsizeof=lambda tokens: len(tokens) + ENTRY_OVERHEAD
        )

    async def tokenize(self, prompt: Prompt, scope: str, param: str | None = None) -> tuple[int, ...]:
        text, param = prompt_text(prompt), param or ("prompt" if isinstance(prompt, str) else "messages")
        # Spares the tokenizer text that could not fit even as the longest tokens there are.
        if (fewest := len(text) // self._tokenizer.longest_token) > self._limit:
            raise self._too_long(f"The text has at least {fewest} tokens", param)
        if not (tokens := self._recent.get(key := cache_key(scope, prompt))):
            tokens = await run_by_size(len(text), lambda: self._tokenizer.encode(prompt))
        if not tokens:
            raise InputError("The text is empty.", param)
        if len(tokens) > self._limit:
            raise self._too_long(f"The prompt has {len(tokens)} tokens", param)
        self._recent[key] = tokens
        count_tokens(len(tokens), tokens)
        return tokens

    def detokenize(self, tokens: Sequence[int]) -> str:
        """The text of a prompt that came as token ids. Second readings need one that is not empty."""
        if len(tokens) > self._limit:
            raise self._too_long(f"The prompt has {len(tokens)} tokens", "prompt")
        if max(tokens) >= self._vocab_size:
            raise InputError(
                f"Token {max(tokens)} is outside the vocabulary of {self._vocab_size}.", "prompt"
            )
        count_tokens(len(tokens), tuple(tokens))
        return self._tokenizer.decode(tokens) or " "

    async def split_answer(self, completion: str) -> tuple[tuple[int, ...], list[str]]:
        if len(completion) > MAX_COMPLETION_CHARACTERS:
            raise TooLongError(
                f"The completion has {len(completion)} characters; the limit is {MAX_COMPLETION_CHARACTERS}.",
                "completion",
            )
        tokens, pieces = await run_by_size(len(completion), lambda: self._tokenizer.split_answer(completion))
        count_tokens(len(tokens), tokens)
        return tokens, pieces

    def check_fits(self, prompt_tokens: int, answer_tokens: int, param: str) -> None:
        if (total := prompt_tokens + answer_tokens) > self._limit:
            parts = f"The prompt ({prompt_tokens}) and {param} ({answer_tokens})"
            raise self._too_long(f"{parts} come to {total} tokens", param)

    def _too_long(self, size: str, param: str) -> TooLongError:
        return TooLongError(f"{size}, and the context holds {self._limit}.", param)


async def run_by_size[Result](characters: int, work: Callable[[], Result]) -> Result:
    return await in_thread(work) if characters > THREAD_CHARACTERS else work()
