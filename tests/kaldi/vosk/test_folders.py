import shutil
import struct

import kaldiio
import numpy as np
import pytest

from onnxgraft import GraftError, kaldi
from tests.audio.references import kaldi as kaldi_program
from tests.kaldi.vosk.folders import CASES, SOUNDS
from tests.support.oracle import run

EXTRACTOR_FILES = ["final.ie", "final.dubm", "final.mat", "global_cmvn.stats"]


def test_the_flat_layout_subsamples_by_three(folder, converted):
    for path in ("am/final.mdl", "conf/mfcc.conf"):
        shutil.move(folder / path, folder)
    shutil.rmtree(folder / "conf")
    assert kaldi.convert(str(folder)) == converted("plain")


def test_text_files_as_editors_save_them(folder, converted):
    for path in (*folder.glob("*/*.conf"), folder / "ivector/global_cmvn.stats"):
        path.write_bytes(path.read_text().replace("\n", "  \r\n").encode("utf-8-sig") + b"\r\n\r\n")
    assert kaldi.convert(folder) == converted("plain")


def test_mfcc_comes_before_fbank_as_in_vosk(folder, converted):
    (folder / "conf/fbank.conf").write_text("--num-mel-bins=10")
    assert kaldi.convert(folder) == converted("plain")


def test_an_lda_matrix_without_a_bias(folder):
    path, sound = str(folder / "ivector/final.mat"), {"waveform": SOUNDS["short"][None]}
    matrix = kaldiio.load_mat(path)[:, :-1]
    kaldiio.save_mat(path, matrix)
    without = run(kaldi.convert(folder), sound)
    kaldiio.save_mat(path, np.pad(matrix, [(0, 0), (0, 1)]))
    np.testing.assert_array_equal(without, run(kaldi.convert(folder), sound))


def test_without_model_conf_the_subsampling_must_be_given(folder, converted):
    (folder / "conf/model.conf").unlink()
    with pytest.raises(GraftError, match=r"model\.conf is missing; give --frame-subsampling-factor"):
        kaldi.convert(folder)
    assert kaldi.convert(folder, frame_subsampling_factor=3) == converted("plain")


@pytest.mark.parametrize(
    ("path", "data", "message"),
    [
        ("conf/pitch.conf", b"", r"pitch\.conf: the model needs pitch features.*convert .*final\.mdl alone"),
        ("conf/mfcc.conf", None, r"there is no mfcc\.conf or fbank\.conf"),
        ("conf/mfcc.conf", b"", r"final\.mdl: the network takes 10 features, but the folder's options give 13"),
        ("conf/mfcc.conf", b"--num-ceps=7", "suggests pitch features"),
        ("conf/mfcc.conf", b"--num-ceps=99", r"mfcc\.conf: with 23 mel bins"),
        ("conf/model.conf", b"--frame-subsampling-facter=3", "did you mean '--frame-subsampling-factor'"),
        ("conf/model.conf", b"--frame-subsampling-factor=0", r"model\.conf: --frame-subsampling-factor must be"),
        ("am/final.mdl", None, r"a Vosk folder has am/final\.mdl"),
        ("am/global_cmvn.stats", b"[ 1 2\n 3 4 ]", r"am.global_cmvn\.stats: the matrix has the shape \[2, 2\]"),
        ("ivector/final.ie", None, r"final\.ie: the network needs this i-vector extractor"),
        ("ivector/splice.conf", None, r"splice\.conf: No such file"),
        ("ivector/splice.conf", b"", r"final\.mat: the matrix has the shape \[6, 41\].*need \[N, 91\]"),
        ("ivector/splice.conf", b"--left-context=-1", r"splice\.conf: --left-context must be"),
        ("ivector/online_cmvn.conf", b"--norm-vars\n--norm-means=f", "--norm-vars needs --norm-means"),
        ("ivector/online_cmvn.conf", b"--skip-dims=10", "names the feature 10, but there are 10"),
        ("ivector/online_cmvn.conf", b"--cmn-window=2000000000", "--cmn-window must be"),
        ("ivector/global_cmvn.stats", b"[" + b" 0" * 11 + b"\n" + b" 0" * 11 + b" ]", "count no frame"),
        ("ivector/global_cmvn.stats", b"[" + b" nan" * 11 + b"\n" + b" 0" * 11 + b" ]", "not finite"),
        ("ivector/final.mat", b"\0BFM " + struct.pack("<bibi", 4, 2**30, 4, 41), "cut short"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_a_folder_that_is_wrong(folder, path, data, message):
    if data is None:
        (folder / path).unlink()
    else:
        (folder / path).write_bytes(data)
    with pytest.raises(GraftError, match=message):
        kaldi.convert(folder)


@pytest.mark.parametrize("name", EXTRACTOR_FILES)
def test_damaged_files_are_named(folder, name):
    path = folder / "ivector" / name
    whole = path.read_bytes()
    damage = {b"": "empty", whole[: len(whole) // 2]: "cut short", b"version https://git-lfs": "LFS", b"<html>": "web"}
    for data, message in damage.items():
        path.write_bytes(data)
        with pytest.raises(GraftError, match=f"{name}: .*{message}"):
            kaldi.convert(folder)


def test_the_folder_around_the_model_and_one_inside_it(folder):
    with pytest.raises(GraftError, match=f"did you mean .*{folder.name}"):
        kaldi.convert(folder.parent)
    with pytest.raises(GraftError, match=r"there is no mfcc\.conf.*convert .*final\.mdl alone"):
        kaldi.convert(folder / "am")


@pytest.mark.parametrize("name", ["mean.vec", "transform.mat", "mfcc.conf"])
def test_a_speaker_folder_that_is_wrong(tmp_path, name):
    folder = shutil.copytree(CASES / "speaker", tmp_path / "speaker")
    (folder / name).write_text("[ 1 2 ]")
    with pytest.raises(GraftError, match=name):
        kaldi.convert(folder)


@pytest.mark.kaldi
def test_an_extractor_in_text(folder, expected):
    for program, name in {"ivector-extractor-copy": "ie", "gmm-global-copy": "dubm", "copy-matrix": "mat"}.items():
        kaldi_program(
            program, "--binary=false", CASES / f"speech/ivector/final.{name}", folder / f"ivector/final.{name}"
        )
    got = run(kaldi.convert(folder), {"waveform": SOUNDS["short"][None]})[0][0]
    np.testing.assert_allclose(got, expected["plain short scores"], atol=2e-3)


def test_the_command_writes_beside_the_folders_files_but_never_over_them(cli, folder):
    for _ in range(2):
        assert cli("kaldi", folder, "-o", folder / "asr.onnx").status == 0
    assert "would overwrite the input" in cli("kaldi", folder, "-o", folder / "am/final.mdl").err
    assert (folder / "am/final.mdl").read_bytes() == (CASES / "speech/am/final.mdl").read_bytes()
