"""A Vosk folder's scores and words beside those of Kaldi's own programs, and what `--int8` costs. All without dither.

KALDI_BIN=... python -m benchmarks.kaldi_words VOSK_FOLDER CLIP.wav ...

The folder's graph is in two halves, and the clips are mono at its rate.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import onnxgraft
from tests.kaldi.decoding.graphs import run_kaldi
from tests.kaldi.vosk.folders import speech_results

# Both search widely, so that what they prune does not decide.
SEARCH = "--beam=15 --max-active=20000 --acoustic-scale=1"
KALDI = f"""
nnet3-latgen-faster-lookahead {SEARCH} --lattice-beam=2 --frame-subsampling-factor=3 --frames-per-chunk=30000 \\
  --ivectors=ark:last model/am/final.mdl graph/HCLr.fst graph/Gr.fst graph/disambig_tid.int ark:features ark:- |
  lattice-1best ark:- ark:- | lattice-align-words graph/phones/word_boundary.int model/am/final.mdl ark:- ark:- |
  nbest-to-ctm --frame-shift=0.03 ark:- kaldi.ctm
fstsymbols --save_osymbols=words.txt graph/Gr.fst /dev/null
"""
OURS = (
    "kaldi model/am/final.mdl --frame-subsampling-factor 3 -o network.onnx",
    f"transcribe network.onnx ark:features --ivectors ark:last {SEARCH} -o ours.ctm"
    " --graph graph --transitions model/am/final.mdl",
)
TWO_FRAMES = 0.061


def scores(model, clips):
    return np.concatenate([onnxgraft.run(model, clip, threads=1)["output"][0] for clip in clips])


def compare_scores(clips, kaldis):
    exact = scores(onnxgraft.kaldi.convert("model"), clips)
    print(f"scores: at most {np.abs(exact - kaldis).max():.2g} from Kaldi's")
    for reduce_range in (True, False):
        rough = scores(onnxgraft.kaldi.convert("model", int8=True, reduce_range=reduce_range), clips)
        error, same = np.linalg.norm(rough - exact) / np.linalg.norm(exact), rough.argmax(1) == exact.argmax(1)
        print(f"int8, {reduce_range=}: error {error:.1%}, same best class {same.mean():.1%}")


def timed_words(path, spelled=str):
    found = {}
    for key, _, start, length, word, *_ in map(str.split, Path(path).read_text("utf-8").splitlines()):
        found.setdefault(key, []).append((spelled(word), float(start), float(start) + float(length)))
    return found


def compare_words(graph):
    Path("graph").symlink_to(graph)
    run_kaldi(KALDI)
    for command in OURS:
        subprocess.run([sys.executable, "-m", "onnxgraft", *command.split(), "-q"], check=True)
    names = dict(line.split()[::-1] for line in Path("words.txt").read_text("utf-8").splitlines())
    theirs, ours = timed_words("kaldi.ctm", names.get), timed_words("ours.ctm")
    same = [key for key in theirs if [x[0] for x in theirs[key]] == [x[0] for x in ours.get(key, ())]]
    shifts = [
        np.abs(np.subtract(a[1:], b[1:])).max() for key in same for a, b in zip(theirs[key], ours[key], strict=True)
    ]
    print(f"words: Kaldi's in {len(same)} of {len(theirs | ours)} clips")
    print(f"times: within two frames for {sum(shift < TWO_FRAMES for shift in shifts)} of their {len(shifts)} words")


def main(folder, *clips):
    sounds = {f"clip{n}": soundfile.read(clip, dtype="float32")[0] for n, clip in enumerate(clips)}
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        shutil.copytree(folder, "model", ignore=shutil.ignore_patterns("graph"))
        with Path("model/conf/mfcc.conf").open("a") as options:
            options.write("\n--dither=0\n")
        kaldis = speech_results(Path("model"), sounds, soundfile.info(clips[0]).samplerate)
        compare_scores(clips, np.concatenate([kaldis[f"{key} scores"] for key in sounds]))
        compare_words(folder / "graph")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
