import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning, kaldi
from onnxgraft.audio.conf import read_conf
from onnxgraft.jobs.running.references import word_errors
from onnxgraft.kaldi.decoding import search
from onnxgraft.kaldi.decoding.settings import Settings
from tests.audio.references import wav_bytes
from tests.kaldi.decoding.graphs import CASES, SCORES
from tests.kaldi.vosk import folders

EXPECTED = json.loads((CASES / "expected.json").read_text("utf-8"))
LINES = "".join(f"{key} {' '.join(word for word, _, _ in words)}\n" for key, words in EXPECTED.items())
SOUND = folders.SOUNDS["long"][: 4 * folders.RATE]
SILENCE = np.tile(np.array([9, 0, 0, 0, 0, 0], np.float32), (250, 1))


def recognizer(graph="whole", **options):
    return kaldi.Recognizer("live.onnx", graph=graph, transitions="final.mdl", acoustic_scale=1, beam=30, **options)


def timed(utterances):
    return [[word.text, word.start, word.end] for utterance in utterances for word in utterance.words]


@pytest.mark.parametrize("model", ["copy.onnx", "live.onnx"])
@pytest.mark.parametrize("graph", ["whole", "halves"])
def test_words_and_times_are_kaldis(transcribe, graph, model):
    assert transcribe(graph, "ark:scores.ark", model=model).out == LINES
    assert transcribe(graph, "ark:scores.ark", "-o", "out.JSON", model=model).status == 0
    found = json.loads(Path("out.JSON").read_text("utf-8"))
    assert {entry["key"]: [list(word.values()) for word in entry["words"]] for entry in found} == EXPECTED


def test_without_word_boundaries_the_times_are_rough(transcribe):
    Path("whole/word_boundary.int").unlink()
    live = recognizer()
    found = timed(live.accept(SCORES["u0"]) + live.finish())
    assert [word for word, _, _ in found] == [word for word, _, _ in EXPECTED["u0"]]
    assert all(abs(ours[1] - theirs[1]) < 0.2 for ours, theirs in zip(found, EXPECTED["u0"], strict=True))


def test_forgetting_dropped_paths_changes_no_word(transcribe, monkeypatch):
    monkeypatch.setattr(search, "STEPS_KEPT", 50)
    assert transcribe("halves", "ark:scores.ark").out == LINES


def test_the_formats(transcribe):
    np.save("u0.npy", SCORES["u0"])
    for suffix in ("txt", "ctm", "srt", "vtt"):
        assert transcribe("whole", "u0.npy", "-o", f"out.{suffix}").status == 0
    words, text = EXPECTED["u0"], " ".join(word for word, _, _ in EXPECTED["u0"])
    times = f"00:00:00,{round(words[0][1] * 1000):03} --> 00:00:00,{round(words[-1][2] * 1000):03}"
    assert "<fa>" in text
    assert Path("out.txt").read_text("utf-8") == transcribe("whole", "u0.npy").out == f"{text}\n"
    assert Path("out.ctm").read_text("utf-8") == "".join(f"u0 1 {a:.2f} {b - a:.2f} {word}\n" for word, a, b in words)
    assert Path("out.srt").read_text("utf-8") == f"1\n{times}\n{text.replace('<fa>', '[fa]')}\n\n"
    assert Path("out.vtt").read_text("utf-8") == (
        f"WEBVTT\n\n{times.replace(',', '.')}\n{text.replace('<fa>', '&lt;fa&gt;')}\n\n"
    )
    assert "one recording" in transcribe("whole", "ark:scores.ark", "-o", "out.srt").err
    assert transcribe("whole", "u0.npy", "-o", "out.doc").status == 2
    assert "would overwrite" in transcribe("whole", "u0.npy", "-o", "whole/words.txt").err


def test_the_word_error_rate(transcribe):
    total = sum(map(len, EXPECTED.values()))
    typed = "# by hand\r\n\r\n" + LINES.replace("u1 ", "u1\textra ").replace("do", "DO").replace("\n", " \r\n")
    Path("text").write_text(typed, "utf-8-sig", newline="")
    outcome = transcribe("whole", "ark:scores.ark", "--reference", "text")
    assert outcome.out == f"{LINES}Word error rate: {1 / (total + 1):.2%} (1 of {total + 1} words)\n"


@pytest.mark.parametrize(
    ("expected", "got", "errors"), [("kitten", "sitting", 3), ("", "ab", 2), ("ab", "", 2), ("abc", "xxabc", 2)]
)
def test_word_errors(expected, got, errors):
    assert word_errors(list(expected), list(got)) == errors


def test_a_pause_ends_an_utterance_whatever_the_pieces():
    scores, live = np.concatenate([SCORES["u0"], SILENCE, SCORES["u1"]]), recognizer()
    first = live.accept(scores)
    assert len(first) == 1
    assert live.partial().text
    whole = first + live.finish()
    assert whole[1].words[0].start >= 3.4
    live.reset()
    assert [found for piece in np.array_split(scores, 37) for found in live.accept(piece)] + live.finish() == whole


def test_recognisers_share_a_graph_and_nothing_else():
    a, b = recognizer("halves"), recognizer("halves")
    languages = [vars(vars(vars(one)["_pipeline"])["_decoder"])["_language"] for one in (a, b)]
    assert languages[0] is languages[1]
    a.accept(SCORES["u0"]), b.accept(SCORES["u1"])
    assert (timed(a.finish()), timed(b.finish())) == (EXPECTED["u0"], EXPECTED["u1"])


@pytest.mark.parametrize("layout", ["usual", "flat"])
def test_a_vosk_folder_decodes_its_streaming_scores(cli, transcribe, layout):
    folder = folders.write_variant("plain", Path("model"))
    shutil.copytree("halves", folder / "graph")
    (folder / "conf/model.conf").write_text("--frame-subsampling-factor=3\n--endpoint.silence-phones=1\n--beam=0.1\n")
    np.save("a.npy", onnxgraft.run(kaldi.convert(folder, streaming=True), SOUND)["output"][0])
    if layout == "flat":
        for file in [*folder.glob("*/*.mdl"), *folder.glob("conf/mfcc.conf"), *folder.glob("graph/*.*")]:
            file.rename(folder / file.name)
        shutil.rmtree(folder / "conf")
    Path("a.wav").write_bytes(wav_bytes(SOUND, folders.RATE))
    expected = transcribe("whole", "a.npy").out
    assert len(expected.split()) > 1
    assert cli("transcribe", "model", "a.wav", "--acoustic-scale=1", "--beam=30").out == expected
    (folder / "rescore").mkdir()
    with pytest.warns(GraftWarning, match="do not use rescore/"):
        live = kaldi.Recognizer(folder, acoustic_scale=1, beam=30)
    assert " ".join(map(str, live.accept(SOUND) + live.finish())) == expected.strip()


def test_a_bad_recording_fails_alone(transcribe):
    np.save("u0.npy", SCORES["u0"])
    np.save("wide.npy", np.zeros((5, 7), np.float32))
    outcome = transcribe("whole", "wide.npy", "u0.npy")
    assert (outcome.status, outcome.out) == (1, LINES.splitlines(True)[0])
    assert outcome.err.startswith("error: wide: ")


def test_the_folders_options_are_read_as_they_are_typed():
    lines = ["# tuned", "--Beam=9.5 # narrow", "", "--lattice-beam=2", "--endpoint.rule2.min_trailing_silence=0.3"]
    Path("model.conf").write_text("\n".join([*lines, "--endpoint.rule3.max-relative-cost=inf"]), newline="\r\n")
    settings = Settings.of(read_conf("model.conf"))
    assert (settings.pruning.beam, settings.endpoints[1].min_trailing_silence) == (9.5, 0.3)
    assert settings.endpoints[2].holds(length=3, silence=1, cost_of_ending=1e9)
    with pytest.raises(GraftError, match="--max-active must be above 0"):
        recognizer(max_active=0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--acoustic-scale 1.0", "line 2: there is no option '--acoustic-scale 1.0'; write it as --name=value"),
        ("--accoustic-scale=1.0", "did you mean '--acoustic-scale'"),
        ("--endpoint.rule6.min-trailing-silence=1", "there is no option"),
        ("--acoustic-scale=inf", "needs a number"),
        ("--max-active=inf", "needs a whole number"),
    ],
)
def test_a_mistyped_option_is_refused(line, message):
    Path("model.conf").write_text(f"--determinize-max-delay=60\n{line}")
    with pytest.raises(GraftError, match=message):
        Settings.of(read_conf("model.conf"))


def test_any_limit_may_be_infinite_and_the_later_option_holds():
    Path("model.conf").write_text("--endpoint.rule5.min-utterance-length=Infinity\n--beam=inf\n--beam=9")
    settings = Settings.of(read_conf("model.conf"))
    assert (settings.endpoints[4].min_utterance_length, settings.pruning.beam) == (np.inf, 9)


@pytest.mark.parametrize(
    ("name", "text", "words", "message"),
    [
        ("a", "do do\nDo, do", 4, ""),
        ("a", "x y z", 3, ""),
        ("a", "a do do", 2, ""),
        ("e\u0301", "\xe9 do do", 2, ""),
        ("do", "do do x", 2, ""),
        ("do", "do x y", 2, "'do' is taken for the key"),
        ("a", "a do\nb do\nc do", 1, "no recording was heard for 2 of its lines, such as 'b'"),
        ("a", "Zoe do", 2, "'Zoe' counts as a word"),
        ("a", "speaker1-a do do", None, "another recording's key"),
        ("a", "b do\nc do", None, "another recording's key"),
    ],
)
def test_keys_and_words_of_a_reference_are_told_apart(transcribe, name, text, words, message):
    np.save(f"{name}.npy", SCORES["u0"])
    Path("text").write_text(text, "utf-8")
    outcome = transcribe("whole", f"{name}.npy", "--reference", "text")
    assert f"of {words} words" in outcome.out if words else (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err if message else not outcome.err


def test_the_encoding_of_accents_is_no_error():
    assert word_errors(["RE\u0301", "\ud55c"], ["r\xe9", "\u1112\u1161\u11ab"]) == 0
