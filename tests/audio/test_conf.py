import pytest

from onnxgraft import GraftError, audio

CLEAN = "--use-energy=false\n--num-mel-bins=40\n--htk-compat=true\n--window-type=hamming\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " \t\n\n  ").encode(),
        CLEAN.upper().encode(),
        CLEAN.replace("=", " = ").strip().encode(),
        ("# réglages\n" + CLEAN.replace("\n", " # --num-ceps=2\n")).encode("latin-1"),
        b"--use_energy=F\n--num_mel_bins=30\n--num-mel_bins=40\n--htk-compat\n--window-type=hamming",
        CLEAN.encode() + b"--dither=0.0\n--allow-downsample\n--allow_upsample=true\n--channel=0\n--verbose=2",
    ],
)
def test_a_file_as_people_write_it(data, tmp_path):
    path = tmp_path / "mes réglages.conf"
    path.write_bytes(data)
    assert audio.mfcc(path) == audio.mfcc(use_energy=False, num_mel_bins=40, htk_compat=True, window_type="hamming")


def test_keywords_override_the_file(tmp_path):
    (tmp_path / "a.conf").write_text("--num-mel-bins=40\n--low-freq=40")
    assert audio.fbank(str(tmp_path / "a.conf"), num_mel_bins=30) == audio.fbank(num_mel_bins=30, low_freq=40)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n--num-mel-bin=40", r"line 2: there is no option '--num-mel-bin'; did you mean '--num-mel-bins'"),
        (b"num-mel-bins=40", "line 1: expected an option like --name=value"),
        (b"--num-mel-bins", "--num-mel-bins needs a whole number, not nothing"),
        (b"--num-mel-bins 40", "did you mean '--num-mel-bins'"),
        (b"--low-freq=20 --high-freq=0", "--low-freq needs a number, not '20 --high-freq=0'"),
        (b"--low-freq=20,5", "needs a number"),
        (b"--use-energy=no", "needs true or false"),
        (b"--use-energy=", "needs true or false"),
        (b"<html>\x1b[2J", r"not '<html>\\x1b\[2J'"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2**20, "too large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_its_name(data, message, tmp_path):
    (tmp_path / "a.conf").write_bytes(data)
    with pytest.raises(GraftError, match=f"a.conf.*{message}"):
        audio.fbank(tmp_path / "a.conf")


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "none.conf", tmp_path):
        with pytest.raises(GraftError, match=path.name):
            audio.fbank(path)
