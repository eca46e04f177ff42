"""Fuzzes the readers of options, extractors, tables and arrays. Only a GraftError may come out.

pip install atheris
python -m tests.kaldi.vosk.fuzz conf|extractor|table|npy -max_total_time=60
"""

import contextlib
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import kaldiio
import numpy as np

with atheris.instrument_imports(include=["onnxgraft.audio", "onnxgraft.kaldi", "onnxgraft.feeds"]):
    from onnxgraft import GraftError, GraftWarning
    from onnxgraft.audio import conf
    from onnxgraft.audio.kaldi_options import FbankOptions, MfccOptions
    from onnxgraft.feeds import arrays, sound, tables
    from onnxgraft.kaldi.vosk.extractor import read_extractor

from tests.audio.references import KALDI, wav_bytes
from tests.kaldi.vosk.folders import CASES, SOUNDS, VARIANTS

EXTRACTOR = sorted((CASES / "speech/ivector").iterdir())


def read_conf(choice, data):
    Path("input").write_bytes(data)
    options = (FbankOptions, MfccOptions)[choice % 2].of(conf.read_conf("input"))
    constants = [options.window(), options.filters(), options.cepstra() if choice % 2 else 0]
    assert all(np.isfinite(array).all() for array in constants)


def read_extractor_file(choice, data):
    original = EXTRACTOR[choice % len(EXTRACTOR)]
    Path("ivector", original.name).write_bytes(data)
    try:
        extractor = read_extractor(Path("ivector"), 10)
    finally:
        shutil.copy(original, "ivector")
    for array in (extractor.lda_weights, extractor.lda_bias, *extractor.mixture, *extractor.subspace):
        assert np.isfinite(array.astype(np.float32)).all()


def read_table(choice, data):
    Path("input").write_bytes(data)
    for entry in tables.entries(tables.Specifier([("ark", "scp")[choice % 2]], "input"), allow_pipes=False):
        # A list may name any file: keep to those in this folder.
        if choice % 2 and (b"/" in data or b"-" in data):
            return
        with entry.open() as content:
            if not isinstance(content, np.ndarray):
                list(sound.read_sound(content, 8000, as_kaldi=True))


def read_npy(choice, data):
    Path("input").write_bytes(data)
    (arrays.read_npy, arrays.read_npz)[choice % 2]("input")


def seeds(target):
    """Pairs of a choice and a file's bytes."""
    if target == "conf":
        return [(case.startswith("mfcc"), "\n".join(case.split()[1:]).encode()) for case in KALDI]
    if target == "extractor":
        shutil.copytree(EXTRACTOR[0].parent, "ivector")
        options = [path.name for path in EXTRACTOR].index("online_cmvn.conf")
        varied = options, VARIANTS["normalised"]["ivector/online_cmvn.conf"].encode()
        return [varied, *enumerate(path.read_bytes() for path in EXTRACTOR)]
    matrices = {"a": np.eye(9, 2, dtype="f"), "b": np.ones((2, 2))}
    if target == "npy":
        np.save("0.npy", matrices["a"])
        np.savez("1.npz", **matrices)
        np.savez_compressed("3.npz", **matrices)
        return [(int(path.stem), path.read_bytes()) for path in Path().glob("*.np?")]
    for index, form in enumerate([{}, {"text": True}, *({"compression_method": method} for method in (2, 3, 5))]):
        kaldiio.save_ark(f"{index}.ark", matrices, **form)
    Path("wav.ark").write_bytes(b"a " + wav_bytes(SOUNDS["tiny"][:40], 16000))
    listing = b"a 0.ark:2[0:3,0:1]\r\nb 1.ark:2\nc wav.ark:2\nd cat a |\n"
    return [(1, listing), *((0, path.read_bytes()) for path in Path().glob("*.ark"))]


def main(target, *flags):
    read = {"conf": read_conf, "extractor": read_extractor_file, "table": read_table, "npy": read_npy}[target]

    def attempt(data):
        with contextlib.suppress(GraftError):
            read(int.from_bytes(data[:1]), data[1:])

    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", GraftWarning)
    os.chdir(work := tempfile.mkdtemp(prefix="fuzz-"))
    print(f"Failing inputs go to {work}")
    Path("corpus").mkdir()
    for index, (choice, data) in enumerate(seeds(target)):
        Path("corpus", str(index)).write_bytes(bytes([choice]) + data)
    atheris.Setup([sys.argv[0], "corpus", "-timeout=10", *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
