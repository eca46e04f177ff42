"""A seeded sample. `python -m tests.support.random_graphs` checks as many graphs as one likes."""

import pytest
from hypothesis import given

import onnxgraft
from onnxgraft import rule
from tests.support.oracle import operators
from tests.support.random_graphs import assert_agrees, cases, properties, quick, random_case
from tests.support.random_graphs.arithmetic import scales_and_shifts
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
