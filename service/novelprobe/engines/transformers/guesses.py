"""Guesses an answer's next tokens from the text so far, so that one pass can give several."""

# How often text that has matched for so many tokens goes on matching, in SmolLM2's answers to real requests.
CHANCES = {12: 0.95, 8: 0.8, 4: 0.68, 3: 0.6, 2: 0.53, 1: 0.3}


class Guesser:
    def __init__(self) -> None:
        self._text = ""  # a character for each token, because strings are quick to search

    def guess(self, tokens: list[int], most: int, least_chance: float) -> tuple[int, ...]:
        """What followed when the last tokens came before. `tokens` only ever grows."""
        self._text = text = self._text + "".join(map(chr, tokens[len(self._text) :]))
        for length, chance in CHANCES.items():
            if chance < least_chance:
                break
            if (found := text.rfind(text[-length:], 0, -1)) >= 0:
                count = 0
                while count < most and chance >= least_chance:
                    count += 1
                    chance *= next(each for least, each in CHANCES.items() if least <= length + count)
                return tuple(tokens[found + length : found + length + count])
        return ()
