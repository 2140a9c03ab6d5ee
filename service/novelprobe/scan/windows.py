"""Cuts a text into overlapping windows that fit any model's context."""

from collections.abc import Iterator

# A token holds at least one byte, so these sizes need no tokenizer.
WINDOW_BYTES = 4096
MIN_WINDOW_BYTES = 128
OVERLAP = 256  # characters: enough for a passage and some text before it


def windows_of(text: str, size: int) -> Iterator[tuple[int, str]]:
    """Each window's start and text. They begin and end between words where they can."""
    start = 0
    while True:
        window = text[start : start + size].encode()[:size].decode(errors="ignore")
        if start + len(window) == len(text):
            yield start, window
            return
        window = window[: _last_space(window, len(window), len(window) // 8)]
        yield start, window
        overlap = min(OVERLAP, len(window) // 3)
        start += _last_space(window, len(window) - overlap, overlap // 4)


def _last_space(text: str, end: int, reach: int) -> int:
    found = max(text.rfind(space, end - reach, end) for space in " \n")
    return found if found > 0 else end
