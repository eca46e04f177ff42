"""From a stream of scores to utterances, with the times of their words."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.loading import Language
from onnxgraft.kaldi.decoding.search import Search
from onnxgraft.kaldi.decoding.settings import Settings

# Vosk looks for an endpoint so often.
_SECONDS_BETWEEN_ENDPOINTS = 0.2
# Of earlier utterances: more than an i-vector takes back.
_FRAMES_REMEMBERED = 1000


@dataclasses.dataclass(frozen=True)
class Word:
    """Times are in seconds since the sound began."""

    text: str
    start: float
    end: float


@dataclasses.dataclass(frozen=True)
class Utterance:
    """The words between two pauses."""

    words: tuple[Word, ...]

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    def __str__(self) -> str:
        return self.text


class Decoder:
    """The search starts afresh at each endpoint, so its memory does not grow with the sound."""

    def __init__(
        self,
        language: Language,
        settings: Settings,
        frame_seconds: float,
        log_likelihoods: Callable[[Array], Array] = np.asarray,
    ) -> None:
        self._log_likelihoods = log_likelihoods
        self._language, self._settings, self._frame_seconds = language, settings, frame_seconds
        silent = settings.silence_phones or [phone for phone, place in language.places.items() if place == "nonword"]
        self._is_silent = np.isin(language.transitions.phones, silent)
        self._frames_between_endpoints = max(round(_SECONDS_BETWEEN_ENDPOINTS / frame_seconds), 1)
        self._search = Search(language.graph, settings.pruning)
        self.reset()

    def vocabulary(self) -> list[str]:
        return self._language.graph.words.vocabulary()

    def reset(self) -> None:
        self._search.reset()
        self._first_frame = 0
        # Which of the last frames before this utterance were silent.
        self._earlier_silence: Array = np.zeros(0, bool)

    def accept(self, scores: Array) -> list[Utterance]:
        """Takes `[frames, pdfs]`, and returns the utterances that have ended."""
        pdfs, ended = self._language.transitions.pdfs, []
        if scores.ndim != 2 or scores.shape[1] != pdfs.max() + 1:
            raise GraftError(
                f"the transition model takes {pdfs.max() + 1:,} scores a frame, but they are {list(scores.shape)}"
            )
        for row in self._log_likelihoods(scores):
            costs = (row * np.float32(-self._settings.scoring.acoustic_scale)).take(pdfs)
            costs[0] = np.inf
            self._search.advance(costs)
            if self._search.frames % self._frames_between_endpoints == 0 and self._is_at_endpoint():
                ended += self.finish()
        return ended

    @property
    def frames(self) -> int:
        """Since the sound began."""
        return self._first_frame + self._search.frames

    def silence(self, count: int) -> Array:
        """Which of the last frames are silent on the best path. Those before the sound are."""
        latest = np.fromiter(itertools.islice(self._silence_backwards(ended=False), count), bool)[::-1]
        return np.concatenate([np.ones(count, bool), self._earlier_silence, latest])[-count:]

    def partial(self) -> Utterance:
        return self._utterance(ended=False)

    def finish(self) -> list[Utterance]:
        """Ends the utterance. One without words is left out."""
        utterance = self._utterance(ended=True)
        latest = np.fromiter(self._silence_backwards(ended=True), bool)[::-1]
        self._earlier_silence = np.concatenate([self._earlier_silence, latest])[-_FRAMES_REMEMBERED:]
        self._first_frame += self._search.frames
        self._search.reset()
        return [utterance] if utterance.words else []

    def _silence_backwards(self, *, ended: bool) -> Iterator[bool]:
        return (self._is_silent[transition] for transition, _ in self._search.backwards(ended=ended) if transition)

    def _is_at_endpoint(self) -> bool:
        silent = sum(1 for _ in itertools.takewhile(bool, self._silence_backwards(ended=False)))
        state = self._search.frames * self._frame_seconds, silent * self._frame_seconds, self._search.cost_of_ending()
        return any(rule.holds(*state) for rule in self._settings.endpoints)

    def _utterance(self, *, ended: bool) -> Utterance:
        ids, labels = np.array([*self._search.backwards(ended=ended)][::-1], np.int64).reshape(-1, 2).T
        labelled_at = (np.cumsum(ids != 0) - (ids != 0))[labels != 0].tolist()
        ids = ids[ids != 0]
        spans = self._spans_by_phones(ids)
        # Without word boundaries there are none. And where a path stops, a word's label may come before its phones.
        last = spans[-1][1] if spans else 0
        spans += self._spans_by_labels(ids, [max(frame, last) for frame in labelled_at[len(spans) :]])
        words = map(self._language.graph.words.spell, labels[labels != 0])
        return Utterance(tuple(Word(word, *map(self._seconds, span)) for word, span in zip(words, spans, strict=False)))

    def _spans_by_phones(self, ids: Array) -> list[list[int]]:
        """Kaldi's graphs put a state's self-loops after the transition that leaves it."""
        transitions, spans = self._language.transitions, list[list[int]]()
        moves = np.flatnonzero(~transitions.is_loop[ids])
        starts = [0, *moves[1:][transitions.ends_phone[ids[moves[:-1]]]].tolist()] if len(ids) else []
        for start, end in itertools.pairwise([*starts, len(ids)]):
            place = self._language.places.get(transitions.phones[ids[start]])
            if place in ("begin", "singleton"):
                spans.append([start, end])
            elif place in ("internal", "end") and spans:
                spans[-1][1] = end
        return spans

    def _spans_by_labels(self, ids: Array, labelled_at: Sequence[int]) -> list[list[int]]:
        """Rough: a word's label lies somewhere in it. Each is taken to last until the next, less the silence."""
        spans = []
        for start, end in itertools.pairwise([*labelled_at, len(ids)]):
            heard = start + np.flatnonzero(~self._is_silent[ids[start:end]])
            spans.append([int(heard[0]), int(heard[-1]) + 1] if len(heard) else [start, end])
        return spans

    def _seconds(self, frame: int) -> float:
        return round((self._first_frame + frame) * self._frame_seconds, 3)
