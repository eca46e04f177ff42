"""Symbolic sizes against Python's own integers."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from onnxgraft.ir import dim as dims

FUNCTIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
}
ATOMS = {"min": min, "max": max, "floordiv": operator.floordiv}
TREES = st.recursive(
    st.sampled_from("abc") | st.integers(-4, 6),
    lambda inner: (
        st.tuples(st.sampled_from(list(FUNCTIONS)), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.sampled_from([-3, 2, 3, 4, 6]))
    ),
    max_leaves=8,
)


def compute(tree, leaves, side):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    name, *operands = tree
    function = {"//": operator.floordiv, "%": operator.mod}.get(name) or FUNCTIONS[name][side]
    return function(*(compute(operand, leaves, side) for operand in operands))


def value_of(size, numbers):
    def of_atom(atom):
        return ATOMS[atom.kind](*(value_of(arg, numbers) for arg in atom.args)) if atom.args else numbers[atom.name]

    return sum(factor * dims.product(map(of_atom, monomial)) for monomial, factor in dims.terms_of(size).items())


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(TREES, TREES, st.fixed_dictionaries({name: st.integers(0, 9) for name in "abc"}))
def test_results_bounds_and_comparisons_hold_for_every_value(first, second, numbers):
    symbols = {name: dims.symbol(name) for name in "abc"}
    a, b = (compute(tree, symbols, 0) for tree in (first, second))
    x, y = (compute(tree, numbers, 1) for tree in (first, second))
    assert value_of(a, numbers) == x
    assert dims.low(a) <= x <= dims.high(a)
    assert x <= y or not dims.at_most(a, b)
    assert x != y or not dims.differ(a, b)


def test_equal_sizes_are_equal_however_they_were_computed():
    n, m = dims.symbol("n"), dims.symbol("m")
    assert (n + 1) * (2 * n - 1) // (n + 1) == 2 * n - 1
    assert n // 2 // 3 == n // 6
    assert dims.broadcast(dims.broadcast(n, m), n) == dims.broadcast(m, n)
    assert dims.minimum(n // 2, n) == n // 2
    assert str(2 * n * m - n + 3) == "2*n*m - n + 3"


def test_a_name_does_not_make_sizes_equal():
    assert dims.symbol("n") != dims.symbol("n")
