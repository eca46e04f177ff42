"""Finding a decoding graph's files, and checking that they belong together."""

import codecs
import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from onnxgraft.errors import GraftError, about
from onnxgraft.io.kaldi import opened, quoted
from onnxgraft.kaldi.decoding import cache
from onnxgraft.kaldi.decoding.fst import INPUT, OUTPUT, Fst, Graph, Words
from onnxgraft.kaldi.decoding.grammar import Grammar
from onnxgraft.kaldi.decoding.joining import Part, join
from onnxgraft.kaldi.decoding.openfst import read_fst
from onnxgraft.kaldi.decoding.rows import find
from onnxgraft.kaldi.formats.transitions import Transitions, read_transition_model

_PLACES = ("nonword", "begin", "end", "internal", "singleton")

# Is told what goes on.
Say = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class Language:
    """All that the search needs besides scores. It is never changed, so recognisers share it."""

    graph: Graph
    transitions: Transitions
    # Where each phone stands in a word, as `word_boundary.int` says. Empty without that file.
    places: dict[int, str]


_LOADED = weakref.WeakValueDictionary[object, Language]()
_LOADING = threading.Lock()


def load_language(folder: Path, model: Path, say: Say) -> Language:
    """`folder` holds the graph, and `model` is the `.mdl` that it was made for."""
    if not folder.is_dir():
        raise GraftError(f"{folder}: there is no such folder of a decoding graph")
    files = sorted(file for file in (model, *folder.iterdir(), *folder.glob("phones/*")) if file.is_file())
    key = tuple((file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    # Before the lock, which another folder's join may hold for minutes.
    if (language := _LOADED.get(key)) is not None:
        return language
    with _LOADING:
        if (language := _LOADED.get(key)) is None:
            with opened(model) as reader:
                reader.expect("<TransitionModel>")
                transitions = read_transition_model(reader).transitions()
            places = _read_places(folder)
            language = _LOADED[key] = Language(_graph(folder, model, len(transitions.pdfs), say), transitions, places)
    return language


def _graph(folder: Path, model: Path, ids: int, say: Say) -> Graph:
    whole, halves = folder / "HCLG.fst", [folder / name for name in ("HCLr.fst", "Gr.fst", "disambig_tid.int")]
    if whole.exists():
        say(f"Reading {whole}")
        fst = read_fst(whole)
        _require_ids(fst, whole, model, ids)
        return Graph(fst.start, fst.final, fst.arcs, fst.arcs.only(fst.arcs.items[:, INPUT] == 0), _words(fst, whole))
    if missing := [half.name for half in halves if not half.exists()]:
        raise GraftError(f"{folder}: there is no HCLG.fst, and of a graph in two halves it lacks {', '.join(missing)}")
    path = cache.cache_path([*halves, *folder.glob("words.txt")], ids)
    say(f"Reading the joined graph in {path.parent}")
    return cache.cached_graph(path, folder, lambda: _join(*halves, model=model, ids=ids, say=say), say)


def _join(first: Path, second: Path, marks: Path, *, model: Path, ids: int, say: Say) -> tuple[Iterator[Part], Words]:
    say("Joining the halves of the graph, once")
    hcl, g = read_fst(first), read_fst(second)
    if hcl.lookahead is None:
        raise GraftError(f"{first}: its type is not olabel_lookahead; compose the halves with Kaldi, as HCLG.fst")
    inputs = hcl.arcs.items[:, INPUT]
    inputs[np.isin(inputs, [_number(word, place) for place, words in _lines(marks) for word in words])] = 0
    _require_ids(hcl, first, model, ids)
    words = _words(g, second)
    with about(second):
        parts = join(hcl, Grammar(g, hcl.lookahead))
    return _counted(parts, say), words


def _counted(parts: Iterable[Part], say: Say) -> Iterator[Part]:
    done = 0
    for part in parts:
        yield part
        done += len(part.final)
        say(f"Joining the graph, once: {done:,} states of {part.found:,} so far")


def _require_ids(fst: Fst, path: Path, model: Path, ids: int) -> None:
    if (largest := fst.arcs.items[:, INPUT].max(initial=0)) >= ids:
        raise GraftError(
            f"{path}: it was made for another model: it has the transition id {largest:,}, and {model} has {ids - 1:,}"
        )


def _words(fst: Fst, path: Path) -> Words:
    """The graph's own table, or else `words.txt`."""
    table, words = path, fst.words
    if words is None:
        if not (table := path.with_name("words.txt")).exists():
            raise GraftError(f"{table} is missing, and {path.name} holds no table of words")
        words = Words.of({_number(label, place): word for place, (word, label) in _pairs(table)})
    labels = fst.arcs.items[:, OUTPUT]
    used = np.unique(labels[labels != 0])
    if not (found := find(words.labels, used)[0]).all():
        raise GraftError(f"{table}: it lacks the word {used[~found][0]:,} of {path.name}, so it is for another graph")
    return words


def _read_places(folder: Path) -> dict[int, str]:
    places: dict[int, str] = {}
    for path in [path for path in (folder / "phones/word_boundary.int", folder / "word_boundary.int") if path.exists()][
        :1
    ]:
        for line, (phone, place) in _pairs(path):
            places[number := _number(phone, line)] = place.decode(errors="replace").lower()
            if places[number] not in _PLACES:
                raise GraftError(f"{line}: expected one of {', '.join(_PLACES)}, found {quoted(places[number])}")
    return places


def _lines(path: Path) -> Iterator[tuple[str, list[bytes]]]:
    """The place and the words of each line that has any. Words stay bytes: only Kaldi's white space parts them."""
    lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
    for number, line in enumerate(lines, 1):
        # `#0` is a word.
        if (words := line.split()) and not (words[0] == b"#" and not (len(words) == 2 and words[1].isdigit())):
            yield f"{path}, line {number}", words


def _pairs(path: Path) -> Iterator[tuple[str, list[bytes]]]:
    for place, words in _lines(path):
        if len(words) != 2:
            raise GraftError(f"{place}: expected two columns, found {len(words)}")
        yield place, words


def _number(word: bytes, place: str) -> int:
    if not word.isdigit() or len(word) > 9:
        raise GraftError(f"{place}: expected a number, found {quoted(word.decode(errors='backslashreplace'))}")
    return int(word)
