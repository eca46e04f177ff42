"""Converted networks of real size beside Kaldi's programs, all on one thread.

    KALDI_BIN=FOLDER python benchmarks/kaldi.py [tdnnf] [tdnn-lstm]

The networks have random weights. Times are the processor's, the best of several rounds in which all take turns.
Kaldi's loading is left out by subtracting a run on one utterance from a run on more.
"""

import contextlib
import json
import os
import re
import resource
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import kaldiio
import numpy as np
import onnxruntime

from onnxgraft import cli
from onnxgraft.kaldi import convert

FRAMES, CHUNK = 1000, 51
# Utterances and rounds. Kaldi takes seconds for each utterance of the recurrent network.
EFFORT = {"tdnnf": (5, 5), "tdnn-lstm": (1, 2)}
FEATURES = np.random.default_rng(0).standard_normal((FRAMES, 40), np.float32)
IVECTOR = np.random.default_rng(1).standard_normal(100, np.float32)


class Config(list):
    def __init__(self):
        super().__init__(["input-node name=input dim=40", "input-node name=ivector dim=100"])
        spliced = "Append(Offset(input, -1), input, Offset(input, 1), ReplaceIndex(ivector, t, 0))"
        self.affine("lda", spliced, 220, 220)

    def node(self, name, kind, source, settings):
        self.append(f"component name={name} type={kind}Component {settings}")
        self.append(f"component-node name={name} component={name} input={source}")
        return name

    def affine(self, name, source, width, dim, kind="NaturalGradientAffine", more=""):
        return self.node(name, kind, source, f"input-dim={width} output-dim={dim} {more}")

    def activated(self, x, dim):
        return self.node(
            f"{x}.norm", "BatchNorm", self.node(f"{x}.relu", "RectifiedLinear", x, f"dim={dim}"), f"dim={dim}"
        )

    def columns(self, name, source, start, dim):
        self.append(f"dim-range-node name={name} input-node={source} dim-offset={start} dim={dim}")
        return name

    def output(self, source, width):
        self.append(f"output-node name=output input={self.affine('output.affine', source, width, 6024)}")
        return self


def tdnnf():
    """17 layers of 1536 with bottlenecks of 160, as in Kaldi's LibriSpeech recipe."""
    net = Config()
    x = net.activated(net.affine("tdnn1", "lda", 220, 1536), 1536)
    for n, stride in enumerate([1, 1, 1, 0] + [3] * 12):
        before, after = (f"time-offsets={offsets if stride else 0}" for offsets in (f"-{stride},0", f"0,{stride}"))
        y = net.affine(f"linear{n}", x, 1536, 160, "Tdnn", f"{before} use-bias=false")
        y = net.activated(net.affine(f"affine{n}", y, 160, 1536, "Tdnn", after), 1536)
        x = net.node(f"sum{n}", "NoOp", f"Sum(Scale(0.75, {x}), {y})", "dim=1536")
    x = net.activated(net.affine("prefinal", net.affine("narrow", x, 1536, 256, "Linear"), 256, 1536), 1536)
    return net.output(net.node("last", "BatchNorm", net.affine("small", x, 1536, 256, "Linear"), "dim=256"), 256)


def tdnn_lstm():
    """Seven TDNN layers of 1024 and three LSTMs of 1024 cells, projected to 256 + 256."""
    net = Config()
    x, width = net.activated(net.affine("tdnn", "lda", 220, 1024), 1024), 1024
    for n, stride in enumerate([1, 3, 3]):
        for name in (f"tdnn{n}a", f"tdnn{n}b"):
            spliced = f"Append(Offset({x}, -{stride}), {x}, Offset({x}, {stride}))"
            x, width = net.activated(net.affine(name, spliced, 3 * width, 1024), 1024), 1024
        gates = net.affine(f"gates{n}", f"Append({x}, IfDefined(Offset(r{n}, -3)))", 1280, 4096)
        cell = net.node(
            f"lstm{n}", "LstmNonlinearity", f"Append({gates}, IfDefined(Offset(c{n}, -3)))", "cell-dim=1024"
        )
        x, width = net.affine(f"rp{n}", net.columns(f"m{n}", cell, 1024, 1024), 1024, 512), 512
        both = f"Append({net.columns(f'cell{n}', cell, 0, 1024)}, {net.columns(f'fed{n}', x, 0, 256)})"
        state = net.node(f"state{n}", "BackpropTruncation", both, "dim=1280 scale=0.85 recurrence-interval=3")
        net.columns(f"c{n}", state, 0, 1024)
        net.columns(f"r{n}", state, 1024, 256)
    return net.output(x, width)


def kaldi_seconds(program, *arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([Path(os.environ["KALDI_BIN"], program), *arguments], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def trained(match):
    """Gives a batch norm statistics, as training would."""
    size = match[2]
    mean, variance = (b"FV \4" + size + struct.pack("<f", v) * struct.unpack("<i", size)[0] for v in (0.4, 1))
    return match[1] + b"<Count> \4" + struct.pack("<f", 1000) + b"<StatsMean> " + mean + b"<StatsVar> " + variance


def write_files(config, utterances):
    Path("config").write_text("\n".join(config) + "\n")
    kaldi_seconds("nnet3-init", "config", "model.raw")
    batch_norm = rb"(?s)(<BatchNormComponent> <Dim> \x04(....).*?)<Count> .*?(?=</BatchNormComponent>)"
    Path("model.raw").write_bytes(re.sub(batch_norm, trained, Path("model.raw").read_bytes()))
    for count in (1, 1 + utterances):
        kaldiio.save_ark(f"features{count}", {f"u{i}": FEATURES for i in range(count)})
    kaldiio.save_ark("ivectors", {f"u{i}": IVECTOR for i in range(1 + utterances)})


def compute(chunk, count):
    flags = [f"--frames-per-chunk={chunk}", "--frame-subsampling-factor=3", "--ivectors=ark:ivectors"]
    return lambda: kaldi_seconds("nnet3-compute", *flags, "model.raw", f"ark:features{count}", "ark:/dev/null")


def ours(utterances, **options):
    model = convert("model.raw", frame_subsampling_factor=3, **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    metadata = session.get_modelmeta().custom_metadata_map

    def whole():
        session.run(None, {"input": FEATURES[None], "ivector": IVECTOR[None]})

    def chunked():
        pairs = json.loads(metadata["onnxgraft.streaming"])["state"]
        state = {p["input"]: np.zeros([1 if n == "batch" else n for n in p["shape"]], p["type"]) for p in pairs}
        for start in range(0, FRAMES, CHUNK):
            feed = {"input": FEATURES[None, start : start + CHUNK], "final": np.array([start + CHUNK >= FRAMES])}
            _, *following = session.run(None, feed | state | {"ivector": IVECTOR[None]})
            state = dict(zip(state, following, strict=True))

    job = chunked if options.get("streaming") else whole
    job()
    return lambda: seconds(lambda: [job() for _ in range(utterances)])


def convert_and_save():
    with contextlib.suppress(SystemExit):
        cli.main(["kaldi", "model.raw", "-o", "model.onnx", "--frame-subsampling-factor=3", "--quiet"])


def measure(name):
    utterances, rounds = EFFORT[name]
    jobs = {
        ("kaldi", chunk, count): compute(chunk, count) for chunk in (FRAMES, CHUNK) for count in (1, 1 + utterances)
    }
    for chunk in (FRAMES, CHUNK):
        jobs |= {
            (kind, chunk): ours(utterances, streaming=chunk == CHUNK, int8=kind == "int8")
            for kind in ("float32", "int8")
        }
    jobs["copy"] = lambda: kaldi_seconds("nnet3-copy", "model.raw", "copy.raw")
    jobs["convert"] = lambda: seconds(convert_and_save)
    best = dict(zip(jobs, np.min([[job() for job in jobs.values()] for _ in range(rounds)], axis=0), strict=True))
    print(f"{name}, {Path('model.raw').stat().st_size / 1e6:.0f} MB")
    mine, copy = best["convert"], best["copy"]
    print(f"  converting {mine:.2f} s, nnet3-copy {copy:.2f} s: {mine / copy:.1f} times as long")
    for chunk in (FRAMES, CHUNK):
        peer = FRAMES * utterances / (best["kaldi", chunk, 1 + utterances] - best["kaldi", chunk, 1])
        print(f"  chunks of {chunk} frames: nnet3-compute {peer:,.0f} frames/s")
        for kind in ("float32", "int8"):
            speed = FRAMES * utterances / best[kind, chunk]
            print(f"    {kind}: {speed:,.0f} frames/s, {speed / peer:.2f} times")


def main(names):
    networks, home = {"tdnnf": tdnnf, "tdnn-lstm": tdnn_lstm}, Path.cwd()
    os.environ["KALDI_BIN"] = str(Path(os.environ["KALDI_BIN"]).resolve())
    for name in names or networks:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write_files(networks[name](), EFFORT[name][0])
            measure(name)
            os.chdir(home)


if __name__ == "__main__":
    main(sys.argv[1:])
