"""Transcripts as text, JSON, CTM and subtitles, and their word error rate."""

import dataclasses
import html
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.io.atomic import replacing
from onnxgraft.kaldi.decoding.utterances import Utterance, Word

_CUE_CHARACTERS, _CUE_SECONDS = 80, 7
# SubRip has no escapes, and players take these for markup.
_NO_MARKUP = str.maketrans("<>{}", "[][]")

# By key.
Transcripts = Mapping[str, Sequence[Utterance]]


def words_of(utterances: Sequence[Utterance]) -> list[Word]:
    return [word for utterance in utterances for word in utterance.words]


def keyed_line(key: str, utterances: Sequence[Utterance]) -> str:
    return " ".join([key, *map(str, utterances)])


def _json(transcripts: Transcripts) -> Iterator[str]:
    entries = [
        {"key": key, "text": " ".join(map(str, found)), "words": list(map(dataclasses.asdict, words_of(found)))}
        for key, found in transcripts.items()
    ]
    yield from json.dumps(entries, ensure_ascii=False, indent=2).split("\n")


def _ctm(transcripts: Transcripts) -> Iterator[str]:
    for key, found in transcripts.items():
        yield from (f"{key} 1 {word.start:.2f} {word.end - word.start:.2f} {word.text}" for word in words_of(found))


def _cues(transcripts: Transcripts, point: str) -> Iterator[tuple[str, str]]:
    """The times and the text of each subtitle."""

    def clock(seconds: float) -> str:
        minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{point}{milliseconds % 1000:03}"

    for utterance in (utterance for found in transcripts.values() for utterance in found):
        cues: list[tuple[Word, ...]] = [()]
        for word in utterance.words:
            longer = (*cues[-1], word)
            fits = len(Utterance(longer).text) <= _CUE_CHARACTERS and word.end - longer[0].start <= _CUE_SECONDS
            cues[-1:] = [longer] if fits or not cues[-1] else [cues[-1], (word,)]
        yield from ((f"{clock(cue[0].start)} --> {clock(cue[-1].end)}", Utterance(cue).text) for cue in cues)


def _srt(transcripts: Transcripts) -> Iterator[str]:
    for number, (times, text) in enumerate(_cues(transcripts, ","), 1):
        yield from (str(number), times, text.translate(_NO_MARKUP), "")


def _vtt(transcripts: Transcripts) -> Iterator[str]:
    yield from ("WEBVTT", "")
    for times, text in _cues(transcripts, "."):
        yield from (times, html.escape(text, quote=False), "")


# Each gives the lines of a file.
WITH_TIMES: dict[str, Callable[[Transcripts], Iterator[str]]] = {
    ".json": _json,
    ".ctm": _ctm,
    ".srt": _srt,
    ".vtt": _vtt,
}
SUBTITLES = (".srt", ".vtt")


def read_reference(path: Path, only_key: str | None) -> dict[str, list[str]]:
    """Lines of a key and its words. For a single recording, the file may also be just its words."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise GraftError(f"{path}: this is not UTF-8; save it as such") from None
    lines = [words for line in text.splitlines() if (words := line.split()) and not words[0].startswith("#")]
    if only_key is not None and all(line[0] != only_key for line in lines):
        return {only_key: [word for line in lines for word in line]}
    reference: dict[str, list[str]] = {}
    for key, *words in lines:
        if key in reference:
            raise GraftError(f"{path}: the key {key[:60]!r} begins two lines")
        reference[key] = words
    return reference


def word_errors(expected: Sequence[str], got: Sequence[str]) -> int:
    """The fewest words to insert, delete or replace. Letter case does not count."""
    words, places = np.array([word.casefold() for word in got], object), np.arange(len(got) + 1)
    errors = places
    for count, word in enumerate(expected, 1):
        errors = np.append(count, np.minimum(errors[1:] + 1, errors[:-1] + (words != word.casefold())))
        errors = np.minimum.accumulate(errors - places) + places
    return int(errors[-1])


def write(output: Path, found: Transcripts, *, is_single: bool) -> None:
    if (suffix := output.suffix.lower()) in WITH_TIMES:
        lines = WITH_TIMES[suffix](found)
    elif is_single:
        lines = (utterance.text for utterances in found.values() for utterance in utterances)
    else:
        lines = (keyed_line(*item) for item in found.items())
    with replacing(output) as file:
        file.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)


def errors_and_words(path: Path, truth: dict[str, list[str]], found: Transcripts) -> tuple[int, int]:
    """Against the reference that was read from `path`."""
    if missing := [key for key in found if key not in truth]:
        message = (
            f"{path} has no line for {len(missing):,} of the recordings, such as {missing[0]!r}: they do not count"
        )
        warnings.warn(message, GraftWarning, stacklevel=1)
    pairs = [(truth[key], [word.text for word in words_of(found[key])]) for key in found if key in truth]
    if not (words := sum(len(expected) for expected, _ in pairs)):
        raise GraftError(f"{path}: it has no words for these recordings; each line is a key, a space and the words")
    return sum(word_errors(*pair) for pair in pairs), words
