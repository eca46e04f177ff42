"""Random small models that run, with what ONNX Runtime computes for them.

    case = random_case(seed)
    assert_agrees(onnxgraft.optimize(case.model), case)

Each node is run as it is added, on several feeds at once, so a pattern need not know what is valid: it tries.
"""

import dataclasses
import random

import numpy as np
import onnx
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.support.random_graphs import arithmetic, control, delicate, layers, layout, rare, sizes  # noqa: F401
from tests.support.random_graphs.draft import PATTERNS, Draft
from tests.support.random_graphs.running import load, run_or_none

NEWEST_OPSET = 28
_OPSETS = (*range(7, NEWEST_OPSET + 1), 11, 13, 13, 14, 17, 17, 18, 18, 20, 21, 23)


@dataclasses.dataclass(repr=False)
class Case:
    seed: int
    model: onnx.ModelProto
    # Each feed on which the model runs, with its outputs.
    runs: list[tuple[dict, list]]
    # How far rounding may move each value of the main graph, by name.
    slack: dict[str, float]

    @property
    def opset(self):
        return self.model.opset_import[0].version

    def __repr__(self):
        return f"seed {self.seed}:\n{onnx.printer.to_text(self.model)}"


def random_case(seed, steps=None, patterns=None, constant=False):
    """`steps` counts the patterns in it, `patterns` limits their choice, and a `constant` model has no inputs."""
    rng = random.Random(seed)
    while True:
        draft = Draft(rng, rng.choice(_OPSETS), patterns or PATTERNS, constant)
        draft.grow(rng.randint(1, 8) if steps is None else steps)
        model, feeds = draft.finish()
        if model and (session := load(model)):
            runs = [(feed, outputs) for feed in feeds if (outputs := run_or_none(session, feed))]
            if runs:
                return Case(seed, model, runs, {value.name: value.slack for value in draft.made})


def cases(count, **options):
    """A Hypothesis strategy. It has only `count` cases, so that every release of Hypothesis draws the same ones."""
    return st.integers(0, count - 1).map(lambda seed: random_case(seed, 1 + seed % 8, **options))


def quick(count):
    """Hypothesis settings for a seeded run."""
    return settings(
        max_examples=count, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def assert_close(got, expected, slack, name=""):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=0, atol=slack, err_msg=name)
    else:
        np.testing.assert_array_equal(got, expected, err_msg=name)


def assert_agrees(result, case):
    """`result` is valid and gives the outputs of the case's model."""
    onnx.checker.check_model(result)
    names = [value.name for value in case.model.graph.output]
    assert [value.name for value in result.graph.output] == names
    session = load(result, required=True)
    for feed, expected in case.runs:
        for name, got, wanted in zip(names, session.run(None, feed), expected, strict=True):
            assert_close(got, wanted, case.slack[name], name)
