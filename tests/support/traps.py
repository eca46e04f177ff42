"""The trap cases: a tiny model each, and a JSON file that says why it is a trap and how to feed it."""

import json

import numpy as np

from tests.support.oracle import CASES, noise, parse

TRAPS = CASES / "traps"


def read_model(path):
    return parse(path.read_text("utf-8"))


def read_spec(path):
    return json.loads(path.read_text("utf-8"))


def feeds(spec):
    return [{name: _array(f"{i}/{name}", **d) for name, d in feed.items()} for i, feed in enumerate(spec["feeds"])]


def _array(key, shape, dtype, values=None):
    if values is None:
        return noise(key, shape, dtype)
    return np.array([float(v) if isinstance(v, str) else v for v in values], dtype).reshape(shape)
