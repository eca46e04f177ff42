"""Transcripts as text, JSON, CTM and subtitles."""

import dataclasses
import html
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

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


def write(output: Path, found: Transcripts, *, is_single: bool) -> None:
    if (suffix := output.suffix.lower()) in WITH_TIMES:
        lines = WITH_TIMES[suffix](found)
    elif is_single:
        lines = (utterance.text for utterances in found.values() for utterance in utterances)
    else:
        lines = (keyed_line(*item) for item in found.items())
    with replacing(output) as file:
        file.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)
