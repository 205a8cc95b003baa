"""What the texts of one column look like: their patterns, their widths and their words."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sklearn_unsuprisk._saved.parts import Part
from sklearn_unsuprisk.detect._cells.counts import as_rare, surprise_at

# Of wrong cells, those with another pattern, and those with another number of digits.
_PATTERN_ERRORS, _WIDTH_ERRORS = 0.2, 0.05
_WORD, _RUNS = re.compile(r"[^\W\d_]{3,24}"), re.compile(r"(.)\1+")
# A word can be what a slip meant if it is this long. Shorter ones have real twins.
_MIN_LETTERS = 4


class _Classes(dict[int, str]):
    """For `str.translate`: capitals become A, other letters a, and digits 9."""

    def __missing__(self, code: int) -> str:
        sign = chr(code)
        kind = "9" if sign.isdigit() else "A" if sign.isupper() else "a" if sign.isalpha() else sign
        return self.setdefault(code, kind)


_CLASSES = _Classes()


@dataclass
class Lexicon(Part):
    """Judges a text by its pattern, such as "Aa 9", and by words one slip from a common one."""

    # The surprise at each pattern that recurs, and at any other.
    patterns: dict[str, float]
    other_pattern: float
    # The usual number of digits, and the surprise at any other.
    n_digits: int
    other_width: float
    # How many other rows have each word that recurs.
    words: dict[str, int]

    @classmethod
    def fit(cls, texts: list[str], counts: list[int]) -> Self:
        """Learn from distinct texts, and how many rows have each."""
        patterns: Counter[str] = Counter()
        widths: Counter[int] = Counter()
        words: Counter[str] = Counter()
        for text, count in zip(texts, counts, strict=True):
            pattern, n_digits = _form(text)
            patterns[pattern] += count
            widths[n_digits] += count
            for word in _WORD.findall(text.casefold()):
                words[word] += count
        n_rows, (n_digits, n_usual) = sum(counts), widths.most_common(1)[0]
        tails = as_rare(np.array([*patterns.values(), 0]))
        *surprises, other = surprise_at(tails, n_rows, _PATTERN_ERRORS).clip(min=0).tolist()
        return cls(
            {key: own for key, own in zip(patterns, surprises, strict=True) if patterns[key] > 1},
            other,
            n_digits,
            float(surprise_at(np.array(n_rows - n_usual), n_rows, _WIDTH_ERRORS).clip(min=0)),
            {word: count - 1 for word, count in words.items() if count > 1},
        )

    def __call__(self, text: str) -> float:
        """Return the surprise at a text."""
        pattern, n_digits = _form(text)
        at_width = self.other_width * (n_digits != self.n_digits)
        at_form = max(self.patterns.get(pattern, self.other_pattern), at_width)
        words = _WORD.findall(text.casefold()) if self._neighbours else []
        return at_form + np.log(max(map(self._odds_of_a_slip, words), default=1))

    def _odds_of_a_slip(self, word: str) -> float:
        """The same slip seldom recurs, so a word's own count speaks for it twice."""
        n_meant = max(self._neighbours.get(each, 0) for each in _deletions(word))
        return max(n_meant / (self.words.get(word, 0) + 1) ** 2, 1)

    @cached_property
    def _neighbours(self) -> dict[str, int]:
        """Two words are one slip apart if deleting a letter of either or both makes them equal."""
        common = sorted((n, word) for word, n in self.words.items())
        return {
            each: n for n, word in common if len(word) >= _MIN_LETTERS for each in _deletions(word)
        }


def _form(text: str) -> tuple[str, int]:
    classes = text.translate(_CLASSES)
    return _RUNS.sub(r"\1", classes), classes.count("9")


def _deletions(word: str) -> list[str]:
    return [word[:i] + word[i + 1 :] for i in range(len(word) + 1)]
