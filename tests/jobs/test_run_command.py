import io
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import kaldiio
import numpy as np
import onnx
import pytest
import soundfile

import onnxgraft
from onnxgraft import audio
from tests.audio.references import kaldi, wav_bytes
from tests.audio.signals import voice
from tests.support.oracle import assert_same, noise, parse, run

SOUND = voice(0.5)
MATRICES = {"a": noise("a", (9, 3), "f"), "bé": noise("b", (20, 3), "f"), "c": noise("c", (1, 3), "f")}
MODELS = {
    "twice": "(float[N,T,3] x) => (float[N,T,3] y) { y = Add(x, x) }",
    "pooled": "(float[N,T,3] x) => (float[N,3] y) { y = ReduceMax<axes=[1], keepdims=0>(x) }",
    "adapted": "(float[N,T,3] input, float[N,3] ivector) => (float[N,T,3] y) { y = Add(input, ivector) }",
    "pair": "(float[N,3] a, int64[N] b) => (float[N,3] y, int64[N] z) { y = Neg(a)  z = Neg(b) }",
    "echo": "(float[N,1,S] x) => (float[N,1,S] y) { y = Neg(x) }",
}


@pytest.fixture(scope="module")
def fbank():
    return audio.fbank()


@pytest.fixture(autouse=True)
def files(cli, fbank):
    onnx.save(fbank, "fbank.onnx")
    for name, text in MODELS.items():
        onnx.save(parse(text, 17), f"{name}.onnx")
    Path("a.wav").write_bytes(wav_bytes(SOUND, 16000))
    kaldiio.save_ark("feats.ark", MATRICES, scp="feats.scp")


@pytest.fixture
def ran(cli):
    def succeed(*arguments):
        outcome = cli("run", *arguments)
        assert (outcome.status, outcome.err) == (0, "")
        return outcome.out

    return succeed


def archive(path):
    return dict(kaldiio.load_ark(path))


def assert_table(got, expected, atol=0):
    assert list(got) == list(expected)
    for key, array in expected.items():
        np.testing.assert_allclose(got[key], array, atol=atol, strict=True)


def doubled(matrices):
    return {key: 2 * matrix for key, matrix in matrices.items()}


def test_sound_to_each_kind_of_file(ran, fbank):
    wanted = run(fbank, {"waveform": SOUND[None]})[0]
    Path("a.wav").rename("mon été.wav")
    assert ran("fbank.onnx", "mon été.wav", "-o", "où ça.npy") == "Wrote où ça.npy: float32[48, 23].\n"
    assert_same(np.load("où ça.npy"), wanted[0])
    ran("fbank.onnx", "mon été.wav", "-o", "out.NPZ")
    assert_same(np.load("out.NPZ")["features"], wanted)
    ran("fbank.onnx", "mon été.wav", "-o", "ark:out")
    assert_same(archive("out")["mon_été"], wanted[0])


@pytest.mark.parametrize(("name", "rate"), [("b.wav", 44100), ("b.flac", 8000), ("b.aiff", 16000)])
def test_sound_is_mixed_down_and_resampled(ran, name, rate):
    def tone(hz, rate):
        return 0.3 * np.sin(2 * np.pi * hz * np.arange(9 * rate) / rate)

    soundfile.write(name, np.stack([tone(440, rate), tone(1000, rate)], axis=1), rate)
    ran("echo.onnx", name, "--sample-rate=16000", "-o", "out.npy")
    wanted = -(tone(440, 16000) + tone(1000, 16000))[None] / 2
    np.testing.assert_allclose(np.load("out.npy")[:, 200:-200], wanted[:, 200:-200], atol=2e-4)


def test_an_mp3_is_read_in_blocks_without_complaints_from_its_decoder():
    soundfile.write("a.mp3", voice(13), 16000)
    command = [sys.executable, "-m", "onnxgraft", "run", "echo.onnx", "a.mp3", "--sample-rate=16000", "-qo", "out.npy"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    np.testing.assert_allclose(-np.load("out.npy")[0], soundfile.read("a.mp3")[0], atol=1e-5)


def test_a_cut_wav_gets_a_warning_and_one_from_a_pipe_does_not(cli, ran):
    whole = Path("a.wav").read_bytes()
    Path("cut.wav").write_bytes(whole[:8044])
    outcome = cli("run", "fbank.onnx", "cut.wav", "-o", "out.npy")
    assert (outcome.status, outcome.err) == (0, "warning: cut.wav: the sound is cut short, at 8000 of 16000 bytes\n")
    Path("piped.wav").write_bytes(whole[:4] + b"\xff" * 4 + whole[8:40] + b"\xff" * 4 + whole[44:])
    assert "[48, 23]" in ran("fbank.onnx", "piped.wav", "-o", "out.npy")


@pytest.mark.parametrize("shape", [(5, 3), (1, 5, 3), (2, 5, 3), (0, 3)])
def test_an_npy_result_has_a_batch_axis_if_the_input_had(ran, shape):
    np.save("x.npy", noise("x", shape, np.float64))
    ran("twice.onnx", "x.npy", "-o", "x.npy")
    assert_same(np.load("x.npy"), 2 * noise("x", shape, np.float64).astype("f"))


def test_arrays_by_name(cli, ran):
    np.savez("in.npz", a=MATRICES["a"], b=np.arange(9))
    ran("pair.onnx", "in.npz", "-o", "out.npz")
    assert_table(np.load("out.npz"), {"y": -MATRICES["a"], "z": -np.arange(9)})
    assert "only 'y' is written" in cli("run", "pair.onnx", "in.npz", "-o", "out.npy").err


@pytest.mark.parametrize("source", ["ark:feats.ark", "ark,s,cs:feats.ark", "feats.ark", "scp:feats.scp", "feats.scp"])
def test_tables(ran, source):
    assert ran("twice.onnx", source, "-o", "ark,scp:out.ark,out.scp") == "Wrote ark,scp:out.ark,out.scp: 3 entries.\n"
    assert_table(archive("out.ark"), doubled(MATRICES))
    assert_table(kaldiio.load_scp("out.scp"), doubled(MATRICES))


@pytest.mark.parametrize("form", [{"text": True}, *({"compression_method": method} for method in (2, 3, 5))])
def test_text_and_compressed_archives(ran, form):
    kaldiio.save_ark("in.ark", {key: MATRICES[key] for key in ("a", "bé")}, scp="in.scp", **form)
    for source in ("in.ark", "in.scp"):
        ran("twice.onnx", source, "-o", "ark,t:out.txt")
        assert_table(archive("out.txt"), doubled(archive("in.ark")), atol=1e-5)


def test_vectors_are_written_as_vectors(ran):
    for target in ("ark:out", "ark,t:out"):
        ran("pooled.onnx", "feats.ark", "-o", target)
        assert_table(archive("out"), {key: matrix.max(axis=0) for key, matrix in MATRICES.items()})


def test_ranges(ran):
    kaldiio.save_ark("wide.ark", {"w": np.arange(40, dtype="f").reshape(8, 5)})
    Path("in.scp").write_text("a feats.ark:2[2:4]\nb wide.ark:2[6:9,1:3]\n")
    ran("twice.onnx", "in.scp", "-o", "out.ark")
    assert_table(archive("out.ark"), doubled({"a": MATRICES["a"][2:5], "b": archive("wide.ark")["w"][6:, 1:4]}))


def test_standard_input_and_output(cli, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("feats.ark").read_bytes())))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert cli("run", "twice.onnx", "ark:-", "-o", "ark:-").status == 0
    assert_table(archive(io.BytesIO(stdout.buffer.getvalue())), doubled(MATRICES))


@pytest.mark.parametrize(
    "data",
    [
        "a a.wav\nb mon été.wav\n".encode(),
        "a\ta.wav \r\n\r\n  b   mon été.wav\t\r\n".encode("utf-8-sig"),
        "# sounds\ra a.wav\rb mon été.wav".encode(),
        b"a sounds.ark:2\nb a.wav",
    ],
)
def test_a_wav_scp_as_editors_save_it(ran, fbank, data):
    Path("mon été.wav").write_bytes(Path("a.wav").read_bytes())
    Path("sounds.ark").write_bytes(b"a " + Path("a.wav").read_bytes() + b"b " + wav_bytes(SOUND[::-1], 16000))
    Path("wav.scp").write_bytes(data)
    ran("fbank.onnx", "wav.scp", "-o", "ark:out.ark")
    assert_table(archive("out.ark"), dict.fromkeys("ab", run(fbank, {"waveform": SOUND[None]})[0][0]), atol=1e-4)


def test_commands_run_only_when_allowed(cli):
    Path("emit.py").write_text("import sys; open('ran', 'w'); sys.stdout.buffer.write(open('a.wav', 'rb').read())")
    Path("wav.scp").write_text(f'a "{sys.executable}" emit.py |\nb a.wav\nc exit 3 |\n')
    outcome = cli("run", "fbank.onnx", "wav.scp", "-o", "out.ark")
    assert (outcome.status, list(archive("out.ark")), Path("ran").exists()) == (1, ["b"], False)
    assert "--allow-pipes" in outcome.err
    outcome = cli("run", "fbank.onnx", "wav.scp", "-o", "out.ark", "--allow-pipes")
    assert outcome.err == "error: c: exit 3 |: the command failed with status 3\n"
    assert_same(archive("out.ark")["a"], archive("out.ark")["b"])


def test_bad_entries_are_reported_by_key_and_the_rest_is_written(cli):
    Path("short.wav").write_bytes(wav_bytes(SOUND[:399], 16000))
    lines = ["gone none.wav", "good a.wav", "bare", "tiny short.wav", "matrix feats.ark:2", "e\x1b[2J twice.onnx"]
    Path("wav.scp").write_text("\n".join([*lines, "last a.wav"]))
    outcome = cli("run", "fbank.onnx", "scp:wav.scp", "-o", "ark:out.ark")
    assert (outcome.status, outcome.out) == (1, "Wrote ark:out.ark: 2 of 7 entries.\n")
    assert list(archive("out.ark")) == ["good", "last"]
    assert [line.split(": ")[1] for line in outcome.err.splitlines()] == ["gone", "bare", "tiny", "matrix", r"e\x1b[2J"]


def test_a_cut_archive_keeps_the_entries_before_the_cut(cli):
    Path("feats.ark").write_bytes(Path("feats.ark").read_bytes()[:-1])
    outcome = cli("run", "twice.onnx", "feats.ark", "-o", "out.ark")
    assert (outcome.status, list(archive("out.ark"))) == (1, ["a", "bé"])
    assert "feats.ark: 'c': the archive is cut short" in outcome.err


def test_ivectors(cli, ran):
    vectors = {"bé": np.array([1, 2, 3], "f"), "a": np.array([4, 5.5, 6], "f")}
    Path("ivectors.txt").write_text("bé  [ 1 2 3 ]\r\na  [ 4 5.5 6 ]\r\n", "utf-8-sig")
    outcome = cli("run", "adapted.onnx", "feats.ark", "--ivectors", "ark,t:ivectors.txt", "-o", "out.ark")
    assert outcome.status == 1
    assert "has no i-vector for 'c'" in outcome.err
    assert_table(archive("out.ark"), {key: MATRICES[key] + vectors[key] for key in ("a", "bé")})
    np.save("one.npy", vectors["a"])
    ran("adapted.onnx", "feats.ark", "--ivectors", "one.npy", "-o", "out.ark")
    assert_table(archive("out.ark"), {key: matrix + vectors["a"] for key, matrix in MATRICES.items()})


def float_wav_bytes(sound):
    soundfile.write(file := io.BytesIO(), sound, 16000, "FLOAT", format="WAV")
    return file.getvalue()


def npy_bytes(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("model", "name", "data", "message"),
    [
        ("fbank", "x.wav", b"", "the file is empty"),
        ("fbank", "x.wav", wav_bytes(SOUND, 16000)[:20], "cannot be read as sound"),
        ("fbank", "x.wav", wav_bytes(SOUND[:399], 16000), "shorter than one frame: it has 399 samples"),
        ("fbank", "x.wav", wav_bytes(SOUND[:0], 8000), "shorter than one frame: it has 0 samples"),
        ("fbank", "x.wav", wav_bytes(SOUND, 1), "claims 1 samples a second"),
        ("fbank", "x.wav", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("fbank", "x.raw", b"\1" * 999, "does not say its rate"),
        ("fbank", "x.wav", float_wav_bytes([0, np.nan]), "not finite"),
        ("fbank", "x.wav", b"<!DOCTYPE html>", "a web page"),
        ("fbank", "x.npy", npy_bytes(np.zeros(800, np.int16)), "divide 16-bit integers by 32768"),
        ("twice", "x.wav", wav_bytes(SOUND, 16000), "features --prepend-to"),
        ("twice", "x.npy", npy_bytes(np.zeros((4, 5))), "is float[N, T, 3], but gets [1, 4, 5]"),
        ("twice", "x.npy", npy_bytes(np.zeros(3)), "but gets [3]"),
        ("twice", "x.npy", npy_bytes(np.float32(3)), "but gets ["),
        ("twice", "x.npy", npy_bytes(np.zeros((4, 3)))[:-1], "not a whole .npy file"),
        ("twice", "x.npy", npy_bytes(np.array([{}])), "not a whole .npy file"),
        ("twice", "x.npy", b"", "not a whole .npy file"),
        ("twice", "x.npz", b"", "not an .npz file"),
        ("twice", "x.npz", npy_bytes(np.zeros(3), np.savez), "'arr_0', which is no input"),
        ("twice", "x.ark", b"", "the table is empty"),
        ("twice", "x.ark", b"a \0BFM " + struct.pack("<bibi", 4, 2**30, 4, 2**30), "cut short"),
        ("twice", "x.ark", b"a \0BFM " + struct.pack("<bibi", 4, -1, 4, 3), "negative"),
        ("twice", "x.ark", b"a PKL" + pickle.dumps(np.zeros((1, 3))), "holds no matrix"),
        ("twice", "x.ark", b"a feats.ark:2\n", "name it as scp:FILE"),
        ("twice", "x.scp", b"a \0BFM ", "name it as ark:FILE"),
        ("twice", "x.scp", "a a.wav".encode("utf-16"), "in UTF-8"),
        ("twice", "x.scp", b"a feats.ark:2[5:50]", "lies outside the shape [9, 3]"),
        ("twice", "x.scp", b"a feats.ark:99999", "cut short"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_leaves_the_old_output(cli, model, name, data, message):
    Path(name).write_bytes(data)
    Path("out.ark").write_text("old")
    before = set(Path().iterdir())
    outcome = cli("run", f"{model}.onnx", name, "-o", "out.ark")
    assert (outcome.status, Path("out.ark").read_text(), set(Path().iterdir())) == (1, "old", before)
    assert message in outcome.err
    assert name in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fbank.onnx none.wav -o out.npy", "none.wav: No such file"),
        ("fbank.onnx none.npz -o out.npy", "none.npz: No such file"),
        ("a.wav fbank.onnx -o out.npy", "error: a.wav: "),
        ("fbank.onnx a.wav -o none/out.npy", "the folder none does not exist"),
        ("fbank.onnx a.wav -o ark:.", "it is a folder"),
        ("fbank.onnx a.wav -o out.txt", "name an .npy or .npz file"),
        ("fbank.onnx a.wav -o scp:out.scp", "without an archive"),
        ("fbank.onnx a.wav -o ark:|gzip", "use the shell's pipe"),
        ("twice.onnx feats.ark -o out.npy", "the input is a table"),
        ("twice.onnx feats.ark --ivectors feats.ark -o out.ark", "no input 'ivector'"),
        ("adapted.onnx feats.ark -o out.ark", "needs an i-vector"),
        ("adapted.onnx feats.ark --ivectors a.wav -o out.ark", "--ivectors takes"),
        ("pair.onnx feats.ark -o out.ark", "inputs are 'a', 'b'"),
    ],
)
def test_mistakes(cli, arguments, message):
    before = set(Path().iterdir())
    outcome = cli("run", *arguments.split())
    assert (outcome.status, set(Path().iterdir())) == (1, before)
    assert message in outcome.err


@pytest.mark.kaldi
@pytest.mark.parametrize("flags", ["ark", "ark,t"])
def test_kaldi_reads_what_we_write_and_we_what_it_writes(ran, flags):
    kaldi("copy-feats", "ark:feats.ark", f"{flags}:theirs.ark")
    ran("twice.onnx", "theirs.ark", "-o", f"{flags},scp:out.ark,out.scp")
    assert_table(archive(io.BytesIO(kaldi("copy-feats", "scp:out.scp", "ark:-"))), doubled(MATRICES), atol=1e-5)


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("scp:feats.scp", "ark,scp:o.ark,feats.scp", "would overwrite the input feats.scp"),
        ("scp:feats.scp", "ark:feats.ark", "would overwrite the input feats.ark"),
        ("ark:feats.ark", "ark:twice.onnx", "would overwrite the input twice.onnx"),
        ("ark:feats.ark", "scp,ark:o.scp,o.ark", "the archive comes first"),
        ("ark:feats.ark", "ark,scp:o,o", "cannot both be"),
        ("ark:feats.ark", "ark:new/", "it is a folder"),
    ],
)
def test_outputs_that_are_a_slip(cli, source, output, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli("run", "twice.onnx", source, "-o", output).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_text_matrix_of_one_row(ran):
    Path("row.ark").write_text("a [ 1 2 3 ]\n")
    ran("twice.onnx", "ark:row.ark", "-o", "ark:row.ark")
    assert archive("row.ark")["a"].tolist() == [[2, 4, 6]]


@pytest.mark.parametrize("places", [(4, 40), (40,), (4,)])
def test_a_wav_whose_header_says_0_bytes(places):
    data = bytearray(Path("a.wav").read_bytes())
    for place in places:
        data[place : place + 4] = bytes(4)
    Path("piped.wav").write_bytes(data)
    assert_same(*(onnxgraft.run("fbank.onnx", name)["features"] for name in ("piped.wav", "a.wav")), exact=True)


def test_channels():
    soundfile.write("two.wav", np.float32([[0.5, -0.25]] * 4), 16000)
    echo = onnxgraft.load("echo.onnx")
    heard = [-onnxgraft.run(echo, Path("two.wav"), sample_rate=16000, channel=n)["y"].item(0) for n in (None, 0, 1)]
    assert heard == [0.125, 0.5, -0.25]
    echo.metadata["onnxgraft.kaldi"] = "{}"
    with pytest.warns(onnxgraft.GraftWarning, match="only the first is heard"):
        assert onnxgraft.run(echo, "two.wav", sample_rate=16000)["y"].item(0) == -0.5
    with pytest.raises(onnxgraft.GraftError, match="no channel 2"):
        onnxgraft.run(echo, "two.wav", sample_rate=16000, channel=2)


def test_samples_in_the_range_of_integers_get_a_warning(cli):
    np.save("loud.npy", SOUND * 32768)
    assert "32768" in cli("run", "fbank.onnx", "loud.npy", "-o", "o.npy").err


def test_running_out_of_memory_points_to_streaming(cli):
    text = """(float[N,S] x) => (float y) <int64[3] size = {1000000, 1000000, 1}> {
        e = Expand(x, size)  y = ReduceMax<keepdims=0>(e) }"""
    onnx.helper.set_model_props(model := parse(text), {"sample_rate": "16000", "onnxgraft.kaldi": "{}"})
    onnx.save(model, "huge.onnx")
    assert "not enough memory" in (error := cli("run", "huge.onnx", "a.wav", "-o", "o.npy").err)
    assert "--streaming" in error


def test_run_in_python():
    outputs = onnxgraft.run(onnx.load("pair.onnx"), {"a": [[1.0, 2, 3]], "b": [4]}, threads=1, providers=["cpu"])
    assert {name: array.tolist() for name, array in outputs.items()} == {"y": [[-1, -2, -3]], "z": [-4]}
    assert onnxgraft.run("twice.onnx", MATRICES["a"])["y"].tolist() == [(2 * MATRICES["a"]).tolist()]
    listing = parse("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }")
    assert len(onnxgraft.run(listing, np.ones(2, np.float32))["y"]) == 2
    with pytest.raises(onnxgraft.GraftError, match="no provider 'abacus'"):
        onnxgraft.run("twice.onnx", MATRICES["a"], providers=["abacus"])
