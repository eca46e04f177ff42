import json
import shlex

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning, compare, optimize, rule
from onnxgraft.measuring import tracing
from tests.support.oracle import noise, operators, parse
from tests.support.rule_cases import build


def layers(fault=None, count=6):
    body = " ".join(f"m{i} = MatMul(x{i}, w{i})  a{i} = Tanh(m{i})  x{i + 1} = Add(a{i}, x{i})" for i in range(count))
    model = parse(f"(float[N,8] x0) => (float[N,8] x{count}) {{ {body} }}")
    for i in range(count):
        weights = noise(f"w{i}", (8, 8), np.float32) * np.float32(0.21 if i == fault else 0.2)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    return model


def pair(first, second):
    return [build(f"(float[N,4] x) => (float y) {{ {body} }}", 18) for body in (first, second)]


@pytest.mark.parametrize("fault", [0, 3, 5])
def test_the_first_value_to_differ(fault, monkeypatch):
    monkeypatch.setattr(tracing, "_LEAST_GROUP_BYTES", 0)
    found = compare(layers(), optimize(layers(fault)), values=True)
    assert (found.first.name, len(found.values)) == (f"m{fault}", 18)
    assert [value.ok for value in found.values[: 3 * fault + 1]] == [True] * 3 * fault + [False]
    assert (found.first.relative_error, found.first.cosine) == pytest.approx((0.05, 1), abs=1e-5)


def test_equal_models_have_none():
    found = compare(layers(), layers(), values=True)
    assert (found.ok, found.first, found.notes) == (True, None, ())
    assert compare(layers(), layers(1)).values == ()


@pytest.mark.parametrize(
    ("first", "second", "blamed"),
    [
        ("m = Neg(x)  s = Mul(m, 2.0)  y = Sin(s)", "h = Mul(x, 2.0)  m = Neg(h)  s = Identity(m)  y = Sin(s)", None),
        ("m = Neg(x)  s = Add(m, 2.0)  y = Sin(s)", "h = Sub(x, 2.0)  m = Neg(h)  s = Identity(m)  y = Cos(s)", "y"),
        (
            "q = Neg(x)  k = Sin(x)  p = Mul(q, k)  y = Div(p, 8.0)",
            "h = Div(x, 8.0)  q = Neg(h)  k = Cos(x)  y = Mul(q, k)",
            "k",
        ),
    ],
)
def test_a_name_that_means_something_else_is_not_blamed(first, second, blamed):
    found = compare(*pair(first, second), values=True)
    assert not found.values[0].ok
    assert (found.first and found.first.name) == blamed


def test_few_namesakes_are_pointed_out():
    bodies = (
        " ".join(f"{p}{i + 1} = Sin({p}{i})" for i in range(9)).replace(f"{p}0", "x") + f" y = Neg({p}9)" for p in "ab"
    )
    with pytest.warns(GraftWarning, match="only 1 of 10 values"):
        compare(*pair(*bodies), values=True)


def test_nan_is_traced_to_its_origin_past_a_mask():
    body = "m = Add(x, mask)  s = Softmax(m)  b = Mul(s, 1000.0)  e = Exp(b)  d = Sub(e, e)  y = Add(d, m)"
    model = build(f"(float[N,2] x) => (float y) {{ {body} }}", 18)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([0, -np.inf]), "mask"))
    assert "infinity first appears in 'e', from Exp" in compare(model, model, values=True).notes[0]


def test_the_command_names_the_node_and_cuts_it_out(cli):
    onnx.save(layers(), "a.onnx")
    onnx.save(layers(2), "b.onnx")
    done = cli("compare", "a.onnx", "b.onnx", "--values")
    assert done.status == 1
    assert "The difference begins at MatMul node 'm2'" in done.out
    assert [line.split()[0] for line in done.out.splitlines() if line.endswith("<- first")] == ["m2"]
    assert cli(*shlex.split(done.out.splitlines()[-1])[1:]).status == 0
    assert operators(onnx.load("part.onnx")) == ["MatMul"]
    assert json.loads(cli("compare", "a.onnx", "b.onnx", "--values", "--json").out)["first"]["name"] == "m2"


def test_a_difference_in_a_subgraph_names_its_owner(cli):
    for name, op in (("a", "Sin"), ("b", "Cos")):
        branches = (
            f"then_branch = t () => (float[] p) {{ p = {op}(n) }}, else_branch = e () => (float[] q) {{ q = {op}(x) }}"
        )
        onnx.save(
            parse(f"(float[N] x, bool c) => (float[N] y) {{ n = Neg(x)  i = If<{branches}>(c)  y = Abs(i) }}"), name
        )
    assert "inside a subgraph of If node 'i'" in cli("compare", "a", "b", "--values").out


def test_a_failed_check_names_the_rule():
    @rule("Tanh")
    def steeper(op, node):
        return op.Erf(node.inputs[0]) if node.output.name == "a4" else None

    @rule("Add")
    def as_sum(op, node):
        return op.Sum(*node.inputs)

    with pytest.raises(GraftError, match=r"'steeper' at Tanh node 'a4'; leave it out with --skip steeper"):
        optimize(layers(), rules=iter([as_sum, steeper]), check=True)


def test_a_model_that_magnifies_rounding_gets_one_skip_for_all():
    body = "m = MatMul(x, w[4,4])  s = Mul(m, 0.3)  a = Cos(s)  b = Mul(a, 701.3)  c = Mul(b, 907.7)  y = Sin(c)"
    model = build(f"(float[N,4] x) => (float y) {{ {body} }}", 18)
    with pytest.raises(GraftError, match="Only rules that regroup floats") as refusal:
        optimize(model, check=True)
    skipped = str(refusal.value).rpartition("--skip ")[2].split(",")
    assert len(skipped) > 1
    optimize(model, check=True, skip=skipped)
    assert len(optimize(model, atol=2).graph.node) == 4


def test_the_tolerance_follows_the_narrowest_type_on_the_way():
    half, stored = "h = Cast<to=10>(x)  f = Cast<to=1>(h)", "k = Cast<to=1>(1.0h)  f = Mul(x, k)"
    assert compare(*pair(f"{half}  y = Neg(f)", f"{half}  y = Mul(f, -1.005)"))
    assert not compare(*pair(f"{stored}  y = Neg(f)", f"{stored}  y = Mul(f, -1.005)"))


def test_generated_inputs_grow_until_the_model_runs():
    model = build("(float[N,1,T] x) => (float y) { y = Conv(x, w[1,1,400]) }", 18)
    assert compare(model, model).runs == 2


def test_every_feed_counts(cli, tmp_path):
    first, second = pair("y = Abs(x)", "y = Identity(x)")
    feeds = [{"x": np.full((1, 4), sign, np.float32)} for sign in (1, -1, 1)]
    found = compare(first, second, feed=iter(feeds))
    assert (found.runs, found.outputs[0].detail) == (3, "4 of 12 elements, by up to 2")
    assert found.outputs[0].relative_error == pytest.approx((16 / 12) ** 0.5)
    onnx.save(first, "a.onnx"), onnx.save(second, "b.onnx"), (tmp_path / "more").mkdir()
    np.savez("bad.npz", **feeds[1]), np.savez("more/good.npz", **feeds[0]), np.savez("misfit.npz", x=np.ones(3))
    assert [
        cli("compare", "a.onnx", "b.onnx", *flags.split()).status
        for flags in ("--feed more", "--feed bad.npz --feed more")
    ] == [0, 1]
    assert "misfit.npz: the input 'x'" in cli("compare", "a.onnx", "b.onnx", "--feed", "misfit.npz").err
    assert "would overwrite the input" in cli("optimize", "a.onnx", "more/good.npz", "--feed", "more").err
    assert onnxgraft.load("a.onnx").graph.node_count == 1
