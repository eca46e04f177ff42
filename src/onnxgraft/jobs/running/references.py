"""The true words of recordings, and the word error rate against them."""

import re
import string
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.jobs.running.transcripts import Transcripts, words_of

# The words of each key.
Truth = dict[str, list[str]]
# That of sentences. Apostrophes, hyphens and brackets can belong to a word.
_PUNCTUATION = '.,;:!?"“”„«»…¿¡。、\uff0c\uff01\uff1f'


class Reference:
    """Lines of a key and its words. For a single recording, the file may also be just its words."""

    def __init__(self, path: Path) -> None:
        try:
            lines = _composed(path.read_text("utf-8")).replace("\N{BYTE ORDER MARK}", "").splitlines()
        except UnicodeDecodeError:
            raise GraftError(f"{path}: this is not UTF-8; save it as such") from None
        self._path = path
        self._lines = [words for line in lines if (words := line.split()) and not words[0].startswith("#")]

    def by_key(self) -> Truth:
        truth: Truth = {}
        for key, *words in self._lines:
            if key in truth:
                raise GraftError(f"{self._path}: the key {key[:60]!r} begins two lines")
            truth[key] = words
        return truth

    def of_one(self, key: str, vocabulary: Iterable[str]) -> Truth:
        """The words that the recogniser knows tell whether the lines begin with keys."""
        key, known = _composed(key), set(map(_folded, vocabulary))

        def is_known(word: str) -> bool:
            return not known.isdisjoint(map(_folded, (word, word.strip(string.punctuation + _PUNCTUATION))))

        firsts, others = [line[0] for line in self._lines], [word for line in self._lines for word in line[1:]]
        if key in firsts:
            truth = self.by_key()
            if all(map(is_known, firsts)) and _folded(key) not in map(_folded, truth[key][:1]):
                self._warn(f"{key!r} is taken for the key and not for a word; if it is spoken, write it twice")
            return truth
        advice = f"begin this recording's line with its key, {key!r}"
        holds_key = re.compile(rf"(?<![\w'-]){re.escape(_folded(key))}(?![\w'-])").search
        mistyped = [word for word in firsts if holds_key(_folded(word)) and not is_known(word)]
        if mistyped := mistyped or [line[-1] for line in self._lines if line[-1] == f"({key})"]:
            raise GraftError(f"{self._path}: {mistyped[0][:60]!r} seems to be meant as a key; {advice}, and a space")
        if firsts and not any(map(is_known, firsts)):
            stand_out = any(map(is_known, others))
            if all(re.search(r"[\d_]|\w-\w", word) for word in firsts) or (stand_out and len(firsts) > 1):
                raise GraftError(f"{self._path}: {firsts[0][:60]!r} seems to be another recording's key; {advice}")
            if stand_out:
                self._warn(f"{firsts[0][:60]!r} counts as a word, though the graph lacks it; to be sure, {advice}")
        return {key: [word for line in self._lines for word in line]}

    def errors_and_words(self, truth: Truth, found: Transcripts) -> tuple[int, int]:
        heard = {_composed(key): [word.text for word in words_of(found[key])] for key in found}
        if keys := [key for key in heard if key not in truth]:
            self._warn(f"it has no line for {len(keys):,} of the recordings, such as {keys[0]!r}: they do not count")
        pairs = [(_spoken(truth[key]), _spoken(heard[key])) for key in heard if key in truth]
        if not (words := sum(len(expected) for expected, _ in pairs)):
            advice = "each line is a key, a space and the words"
            raise GraftError(f"{self._path}: it has no words for these recordings; {advice}")
        if keys := [key[:60] for key in truth if key not in heard]:
            self._warn(f"no recording was heard for {len(keys):,} of its lines, such as {keys[0]!r}: they do not count")
        return sum(word_errors(*pair) for pair in pairs), words

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self._path}: {message}", GraftWarning, stacklevel=2)


def word_errors(expected: Sequence[str], got: Sequence[str]) -> int:
    """The fewest words to insert, delete or replace. Letter case does not count, nor how accents are encoded."""
    words, places = np.array([_folded(word) for word in got], object), np.arange(len(got) + 1)
    errors = places
    for count, word in enumerate(expected, 1):
        errors = np.append(count, np.minimum(errors[1:] + 1, errors[:-1] + (words != _folded(word))))
        errors = np.minimum.accumulate(errors - places) + places
    return int(errors[-1])


def _spoken(words: Iterable[str]) -> list[str]:
    return [bare for word in words if (bare := word.strip(_PUNCTUATION))]


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _folded(word: str) -> str:
    return _composed(_composed(word).casefold())
