"""`GRAPH_MUTATIONS` sets how often each graph is damaged at random."""

import contextlib
import os
from pathlib import Path

import numpy as np
import pytest

from onnxgraft import GraftError
from onnxgraft.kaldi.decoding.loading import load_language
from onnxgraft.kaldi.decoding.settings import USUAL, Settings
from onnxgraft.kaldi.decoding.utterances import Decoder
from tests.kaldi.decoding.graphs import SCORES
from tests.kaldi.decoding.test_transcribe import LINES

BINARY = ["whole/HCLG.fst", "halves/HCLr.fst", "halves/Gr.fst"]


def refusal(transcribe, file, change):
    path = Path(file)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    outcome = transcribe(path.parts[0] if path.parent.name else "whole", "ark:scores.ark")
    assert (outcome.status, outcome.out) == (1, "")
    assert path.name in outcome.err
    return outcome.err


@pytest.mark.parametrize("file", BINARY)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-20], "cut short"),
        (lambda data: data.replace(b"standard", b"tropical"), "arcs have the type 'tropical'"),
        (lambda data: data[:8] + b"x" + data[9:], "its type is 'x"),
        (lambda data: b"0 1 2 3\n", "not a graph"),
        (None, "lacks"),
    ],
)
def test_a_bad_graph_is_named(transcribe, file, change, cause):
    assert cause in refusal(transcribe, file, change)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("whole/words.txt", None, "is missing"),
        ("whole/words.txt", lambda data: data.replace(b"do 1\n", b""), "lacks the word 1"),
        ("whole/words.txt", lambda data: data.replace(b"do 1", b"do one"), "line 2: expected a number"),
        ("whole/word_boundary.int", lambda data: data.replace(b"begin", b"first"), "line 2: expected one of"),
        ("final.mdl", lambda data: data[:200], "cut short"),
    ],
)
def test_a_bad_table_is_named(transcribe, file, change, cause):
    assert cause in refusal(transcribe, file, change)


def test_a_graph_for_another_model_is_refused(transcribe):
    Path("halves/disambig_tid.int").write_text("")
    assert "HCLr.fst: it was made for another model" in transcribe("halves", "ark:scores.ark").err


@pytest.mark.parametrize("file", ["whole/words.txt", "whole/word_boundary.int", "halves/disambig_tid.int"])
def test_tables_may_be_saved_on_windows(transcribe, file):
    text = Path(file).read_text("utf-8")
    Path(file).write_text(f"# edited here\n\n{text}\n".replace("begin", "Begin"), "utf-8-sig", newline="\r\n")
    assert transcribe(Path(file).parts[0], "ark:scores.ark").out == LINES


@pytest.mark.parametrize("file", [*BINARY, "final.mdl"])
def test_damage_gives_words_or_a_message(file):
    path, random, refused = Path(file), np.random.default_rng(0), 0
    original, tries = path.read_bytes(), int(os.environ.get("GRAPH_MUTATIONS", "60"))
    for number in range(tries):
        data = bytearray(original)
        for place in random.integers(0, 400 if file == "final.mdl" else len(data), random.integers(1, 4)):
            data[place] = random.choice([0, 1, 127, 128, 255, random.integers(256)])
        path.write_bytes(data)
        os.utime(path, (number, number))
        refused += 1
        with contextlib.suppress(GraftError):
            language = load_language(path.parent if path.parent.name else Path("whole"), Path("final.mdl"), len)
            decoder = Decoder(language, Settings.of(USUAL), 0.01)
            decoder.accept(SCORES["u0"][:30])
            decoder.finish()
            refused -= 1
    assert 0 < refused < tries
