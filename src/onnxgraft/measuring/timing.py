"""How long two models take, side by side. It is reported, and decides nothing."""

import statistics
from collections.abc import Mapping
from typing import Any

from onnxgraft.model import Model
from onnxgraft.runtime.session import Session

_TIMED_SECONDS, _LEAST_ROUNDS, _MOST_ROUNDS = 1.0, 3, 200


def latencies(first: Model, second: Model, inputs: Mapping[str, Any]) -> tuple[float, float]:
    """On one thread. They take turns, so that a busy machine slows both."""
    sessions = [Session(model, optimized=True, threads=1, isolated=True) for model in (first, second)]
    rounds: list[list[float]] = []
    while len(rounds) <= _LEAST_ROUNDS or (sum(map(sum, rounds)) < _TIMED_SECONDS and len(rounds) < _MOST_ROUNDS):
        rounds.append([session.seconds(inputs) for session in sessions])
    before, after = map(statistics.median, zip(*rounds[1:], strict=True))
    return before, after
