"""Fuzzes the readers of networks, and what is built from them. Only a GraftError may come out.

pip install atheris
python -m tests.kaldi.fuzz binary|text|descriptors -max_total_time=60
"""

import contextlib
import os
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["onnxgraft.kaldi"]):
    from onnxgraft import GraftError, GraftWarning
    from onnxgraft.kaldi import convert

from tests.kaldi.cases import FOLDER
from tests.kaldi.texts import network

MODES = [{}, {"streaming": True}, {"int8": True}, {"frame_subsampling_factor": 3}, {"xvector": True}]
DESCRIPTORS = [
    "Sum(a, IfDefined(Offset(b, -2)));Append(Offset(b, 1), Round(a, 3))",
    "Failover(Offset(b, 3), Scale(0.5, a));Switch(a, Offset(b, -1), input)",
    "Sum(Const(1, 2), ReplaceIndex(ivector, t, 0));Sum(IfDefined(ReplaceIndex(a, t, 4)), Offset(b, 0, 0))",
]


def seeds(target):
    if target == "descriptors":
        return [text.encode() for text in DESCRIPTORS]
    files = [data for path in sorted(FOLDER.glob("*/model.*")) if len(data := path.read_bytes()) < 40_000]
    if target == "binary":
        return [data for data in files if data.startswith(b"\0B")]
    # Short numbers leave more of the mutations to the structure.
    texts = [path.read_bytes() for path in sorted(FOLDER.glob("*text/model.*"))]
    return [re.sub(rb"(\d\.\d)\d+(e-\d+)?", rb"\1", text) for text in texts]


def as_network(data):
    inner, _, outer = data.decode("latin-1").partition(";")
    return network(outer, a="input", b=inner, ivector=True).encode("latin-1")


def mutate(data, max_size, seed):
    """Most of a file is weights, so go for what follows a tag or a key, often with a number that is a limit."""
    choice = random.Random(seed)
    places = [match.end() for match in re.finditer(rb"> |=", data)]
    if not places or choice.random() < 0.1:
        return atheris.Mutate(data, max_size)
    at, number = choice.choice(places), choice.choice([0, 1, 2, 3, 7, -1, -9, 400, 5000, 10**6, 2**31 - 1])
    if choice.random() < 0.4:
        new = atheris.Mutate(data[at : at + 24], 32) + data[at + 24 :]
    elif data[at : at + 1] == b"\4":
        at += 1 + choice.choice([0, 0, 4, 5, 8])
        new = number.to_bytes(4, "little", signed=True) + data[at + 4 :]
    else:
        new = re.sub(rb"-?[\d.]+", b"%d" % number, data[at:], count=1)
    return (data[:at] + new)[:max_size]


def main(target, *flags):
    def attempt(data):
        Path("model").write_bytes(as_network(data[1:]) if target == "descriptors" else data[1:])
        with contextlib.suppress(GraftError):
            convert("model", **MODES[int.from_bytes(data[:1]) % len(MODES)])

    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", GraftWarning)
    os.chdir(work := tempfile.mkdtemp(prefix="fuzz-"))
    print(f"Failing inputs go to {work}")
    Path("corpus").mkdir()
    for index, data in enumerate(seeds(target)):
        Path("corpus", str(index)).write_bytes(bytes([index % 3]) + data)
    words = "Offset( Append( Sum( Scale( Const( IfDefined( Failover( ReplaceIndex( Round( Switch( ) , a b input ivector"
    Path("words").write_text("".join(f'"{word}"\n' for word in words.split()))
    atheris.Setup([sys.argv[0], "corpus", "-timeout=20", "-dict=words", *flags], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
