"""A seeded sample. `python -m tests.support.random_graphs` checks as many graphs as one likes."""

import warnings
from collections import Counter

import pytest
from hypothesis import given

import onnxgraft
from onnxgraft import rule
from onnxgraft.precision.quantizing import quantize_model
from onnxgraft.precision.request import Request
from onnxgraft.targets import CPU
from tests.support.oracle import operators
from tests.support.random_graphs import assert_agrees, cases, properties, quick, random_case
from tests.support.random_graphs.arithmetic import scales_and_shifts
from tests.support.random_graphs.narrowing import NARROWING, the_emulator_agrees
from tests.support.random_graphs.networks import random_network
from tests.support.random_graphs.rare import RARE


@quick(80)
@given(cases(80))
def test_every_property(case):
    for check in properties.PROPERTIES:
        check(case)


@quick(300)
@given(cases(300, patterns=RARE, constant=True))
def test_folding_agrees_with_the_runtime(case):
    assert_agrees(onnxgraft.fold_constants(case.model), case)


def test_the_graphs_vary():
    models = [random_case(seed).model for seed in range(80)]
    ops = {op for model in models for op in operators(model)}
    assert len(ops) > 70
    assert ops >= {"If", "Loop", "Scan", "F0"}
    assert len({model.opset_import[0].version for model in models}) > 15


def test_a_wrong_rule_is_found_out():
    @rule("Add")
    def add_nothing(op, node):
        """Right only where the zeros do not enlarge the other operand."""
        x, zeros = node.inputs
        return None if zeros.numpy().any() else x

    with pytest.raises(AssertionError):
        for case in (random_case(seed, 1, [scales_and_shifts]) for seed in range(1000)):
            assert_agrees(onnxgraft.optimize(case.model, rules=[add_nothing]), case)


@pytest.mark.parametrize("seed", range(48))
def test_quantising(seed):
    NARROWING[seed % len(NARROWING)](random_network(seed))


@pytest.mark.download
@pytest.mark.parametrize("seed", range(40))
def test_the_compiler_of_an_npu(seed):
    the_emulator_agrees(random_network(seed))


def test_each_form_is_chosen_often_enough():
    counts, with_tables = Counter(), [seed for seed in range(48, 150) if "embedding" in random_network(seed).blocks]
    for seed in [*range(48), *with_tables]:
        network, to = random_network(seed), ("int8", "int4", "int8", "float16", "int8", "int4", "int8")[seed % 7]
        to = "int4" if "embedding" in network.blocks else to
        feed = network.feeds(12) if seed % 5 else None
        request = Request(to, feed, feed and (0.01, 0.03, 0.2)[seed % 3] * (4 if to == "int4" else 1))
        with warnings.catch_warnings(action="ignore", category=onnxgraft.GraftWarning):
            counts += quantize_model(onnxgraft.Model.from_proto(network.model), request).forms
    assert [name for forms in CPU.forms.values() for name in forms if counts[name] < 2] == []
