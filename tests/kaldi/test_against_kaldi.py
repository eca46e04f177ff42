"""Runs Kaldi's programs beside us. `KALDI_NETWORKS` sets the number of random networks."""

import os
import re
import shlex
import shutil
import struct
import subprocess
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from onnxgraft import GraftError
from onnxgraft.kaldi import Stream, convert
from tests.kaldi.cases import ALL, assert_close, scorer, streamed
from tests.kaldi.random_networks import DIM, RandomNetwork
from tests.support.oracle import run
from tests.support.padding import padded

pytestmark = pytest.mark.kaldi
LENGTHS = [*range(1, 21), 47, 130]


def kaldi(line, folder):
    program, *arguments = shlex.split(line)
    program = Path(os.environ["KALDI_BIN"]).resolve() / program
    subprocess.run([program, *arguments], cwd=folder, check=True, capture_output=True, timeout=10)


def write_inputs(folder, frames, ivector):
    """Utterances of every length, from the start of `frames`."""
    features = {f"u{n:03}": np.resize(frames, (n, frames.shape[1])) for n in LENGTHS}
    ivectors = {} if ivector is None else dict.fromkeys(features, ivector)
    kaldiio.save_ark(str(folder / "feats.ark"), features)
    kaldiio.save_ark(str(folder / "ivector.ark"), ivectors)
    return features, ivectors


def assert_agrees(folder, model, options, features, ivectors):
    """With `out.ark`, whole, padded and streamed. Returns whether the network can stream."""
    expected = dict(kaldiio.load_ark(str(folder / "out.ark")))
    assert expected.keys() == features.keys()
    score = scorer(convert(model, **options))
    for key in features:
        assert_close(score(features[key], ivectors.get(key)), expected[key])
    batch, lengths = padded(list(features.values()))
    feed = {"input": batch, "lengths": lengths} | ({"ivector": np.stack(list(ivectors.values()))} if ivectors else {})
    for key, got, rows in zip(features, *run(convert(model, **options, lengths=True), feed), strict=True):
        assert_close(got[:rows] if got.ndim > 1 else got, expected[key])
    for size in (1, 10):
        try:
            stream = Stream(convert(model, **options, streaming=True, frames_per_chunk=size))
        except GraftError as error:
            assert "cannot stream" in str(error)
            return False
        for seed, key in enumerate(features):
            assert_close(streamed(stream, features[key], ivectors.get(key), seed), expected[key])
    return True


@pytest.mark.parametrize("case", ALL, ids=str)
def test_the_cases_at_every_length(case, tmp_path):
    shutil.copytree(case.folder, tmp_path, dirs_exist_ok=True)
    inputs = write_inputs(tmp_path, case.features, case.ivector)
    # One frame has no variance, and the root of what Kaldi's rounding leaves of it is about 3e-4.
    model, floor = tmp_path / case.model.name, b"<VarianceFloor> \4" + struct.pack("<f", 0.01)
    model.write_bytes(re.sub(rb"(?s)<VarianceFloor> \x04....", lambda _: floor, model.read_bytes()))
    for line in case.spec["results"][case.result]["commands"]:
        kaldi(line, tmp_path)
    assert_agrees(tmp_path, model, case.options, *inputs)


def with_statistics(data, seed):
    """Gives each batch norm what training would."""
    random = np.random.default_rng(seed)

    def fill(match):
        size = struct.unpack("<i", match[2])[0]
        mean, variance = (
            b"FV \4" + match[2] + random.uniform(low, 1, size).astype("<f4").tobytes() for low in (-1, 0.3)
        )
        return match[1] + b"<Count> \4" + struct.pack("<f", 100) + b"<StatsMean> " + mean + b"<StatsVar> " + variance

    return re.sub(
        rb"(?s)(<BatchNormComponent> .*?<BlockDim> \x04(....).*?)<Count> .*?(?=</BatchNormComponent>)", fill, data
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("KALDI_NETWORKS", "400"))))
def test_random_networks(seed, tmp_path, record_property):
    net, model = RandomNetwork(seed), tmp_path / "model.raw"
    (tmp_path / "config").write_text(net.config)
    ivector, *frames = np.random.default_rng(seed).standard_normal((1 + max(LENGTHS), DIM), np.float32)
    inputs = write_inputs(tmp_path, np.array(frames), ivector if net.has_ivector else None)
    if net.xvector:
        options, program = {"xvector": True, "min_chunk_size": 40}, "nnet3-xvector-compute --min-chunk-size=40"
    else:
        options = {"frame_subsampling_factor": net.subsampling}
        program = f"nnet3-compute --frames-per-chunk=3600 --frame-subsampling-factor={net.subsampling}"
        program += " --ivectors=ark:ivector.ark" * net.has_ivector
    try:
        kaldi(f"nnet3-init --srand={seed} config model.raw", tmp_path)
        model.write_bytes(with_statistics(model.read_bytes(), seed))
        kaldi(f"{program} model.raw ark:feats.ark ark:out.ark", tmp_path)
    except subprocess.SubprocessError as error:
        said = re.search(rb"(?:ERROR|ASSERTION_FAILED) \S* (.{0,60})", error.stderr or b"")
        pytest.skip(f"Kaldi cannot compute it: {said and said[1]}")
    record_property("streams", assert_agrees(tmp_path, model, options, *inputs))
