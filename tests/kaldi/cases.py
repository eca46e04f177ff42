"""Small networks with the outputs that Kaldi 5.5.1172 computes for them; each `case.json` has its commands."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from onnxgraft.kaldi import Stream, convert
from tests.support.oracle import CASES, session

FOLDER = CASES / "kaldi"


@dataclasses.dataclass
class Case:
    folder: Path
    result: str = "expected.npy"

    def __post_init__(self):
        self.spec = json.loads((self.folder / "case.json").read_text())
        self.model = self.folder / self.spec["model"]
        self.options = {
            key: self.folder / value if key in ("feature_transform", "class_frame_counts") else value
            for key, value in self.spec["results"][self.result]["options"].items()
        }
        self.features, self.expected = np.load(self.folder / "feats.npy"), np.load(self.folder / self.result)
        self.ivector = np.load(path) if (path := self.folder / "ivector.npy").exists() else None

    def __str__(self):
        return f"{self.folder.name}-{self.result.removesuffix('.npy')}"

    def convert(self, path=None, **more):
        return convert(path or self.model, **self.options | more)

    def check(self, model):
        assert_close(scores(model, self.features, self.ivector), self.expected)


def case(name, result="expected.npy"):
    return Case(FOLDER / name, result)


ALL = [
    Case(path.parent, result)
    for path in sorted(FOLDER.glob("*/case.json"))
    for result in json.loads(path.read_text())["results"]
]


def assert_close(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-4)


def scorer(model):
    """Runs an utterance as the second of a batch, so that it would feel a neighbour."""
    run = session(model)

    def score(features, ivector=None):
        feed = {"input": features} | ({} if ivector is None else {"ivector": ivector})
        return run({name: np.stack([1 - x, x]) for name, x in feed.items()})[0][1]

    return score


def scores(model, features, ivector=None):
    return scorer(model)(features, ivector)


def streamed(stream: Stream, features, ivector=None, seed=0):
    """Feeds pieces of random length, some of them empty."""
    cuts = np.sort(np.random.default_rng(seed).integers(0, len(features) + 1, 6))
    stream.reset()
    return np.concatenate([*(stream.accept(piece, ivector) for piece in np.split(features, cuts)), stream.finish()])
