import re
import shutil
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft.listing import as_dot, as_text, describe
from tests.outlining.test_compress import transformer
from tests.support import traps
from tests.support.layered import layered_model
from tests.support.oracle import assert_same, feed_for, parse, run

HOSTILE = 'a\x1b[31m"\n<b>&lt;\\N{`}'
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def listing(proto, **options):
    return as_text(describe(onnxgraft.Model.from_proto(proto), **options))


def code(proto):
    """The lines between the heading and the `return`, without remarks."""
    return [line.partition("  #")[0].strip() for line in listing(proto).partition("def ")[2].splitlines()[1:-1]]


def hostile_model():
    model = parse('(float[N] x) => (float[N] y) { y = d.Op<text = "">(x) }', imports='"d": 1')
    node = model.graph.node[0]
    model.graph.input[0].name = node.input[0] = node.op_type = node.attribute[0].name = HOSTILE
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    node.attribute[0].s = HOSTILE.encode()
    return model


def test_each_block_is_listed_once():
    assert listing(transformer(3)) == textwrap.dedent("""\
        def main(x: float[n,16], mask: float[n]):
            bias = -mask  # float[n]
            y = x         # float[n,16]
            for i in range(3): y = layer(y, bias, {6 weights: model.blocks.{i}.*}, alpha=[0.0, 0.125, 0.25][i])  \
# float[n,16]
            return y

        def layer(x: float[n,16], bias: float[n], {6 weights}, alpha):                        # 3 calls
            transpose_1 = Transpose(Tanh(x @ k.weight[16,16] + k.bias[16]))                   # float[16,n]
            softmax_1 = Softmax(Tanh(x @ q.weight[16,16] + q.bias[16]) @ transpose_1 + bias)  # float[n,n]
            leakyrelu_1 = LeakyRelu(softmax_1 @ Tanh(x @ v.weight[16,16] + v.bias[16]) + x, alpha=alpha)  # float[n,16]
            return leakyrelu_1""")


def stack(between=""):
    calls = (f"h{n + 1}, new{n} = local.Step(h{n}, old{2 * n}, {name})" for n, name in enumerate("abac"))
    return parse(
        f"""(float[N] h0, float[N] old0, float[N] old2, float[N] old4, float[N] old6, float a, float b, float c)
        => (float[N] h4, float[N] new0, float[N] new1, float[N] new2, float[N] new3) {{ {" ".join(calls)} {between} }}
        <domain: "local", opset_import: ["": 18]> Step (h, old, k) => (y, z) {{ y = Add(h, old)  z = Mul(y, k) }}""",
        imports='"local": 1',
    )


def test_a_run_of_calls_is_a_loop():
    lines = [line.partition("  #")[0].strip() for line in listing(stack()).splitlines()]
    assert "h4 = h0" in lines
    assert "for i in range(4): h4, new{i} = Step(h4, old{2*i}, [a, b, a, c][i])" in lines
    assert "for i" not in listing(stack(), full_names=True)


def test_a_result_that_is_read_elsewhere_ends_a_run():
    assert "for i" not in listing(stack("other = Neg(h2)"))


def test_long_lines_are_wrapped():
    names = [f"a_long_name_of_an_input_{number}" for number in range(20)]
    heading = ", ".join(f"float[N] {name}" for name in names)
    text = listing(parse(f"({heading}) => (float[N] y) {{ y = Sum({', '.join(names)}) }}"))
    assert max(map(len, text.splitlines())) <= 120
    assert f"y = Sum({', '.join(names)})" in " ".join(text.split())


@needs_graphviz
def test_blocks_are_drawn_one_below_the_other(cli):
    onnx.save(transformer(), "m.onnx")
    cli("show", "m.onnx", "-o", "m.svg")
    assert int(ElementTree.parse("m.svg").getroot().get("width").removesuffix("pt")) < 900


def test_a_compressed_model_lists_as_its_source_does():
    model = transformer()
    assert listing(onnxgraft.compress(model)) == listing(onnxgraft.compress(model, form="attribute")) == listing(model)


def test_full_names_are_the_models_own():
    model = transformer()
    text = listing(model, full_names=True)
    assert all(f"{tensor.name}[" in text for tensor in model.graph.initializer)
    assert f"{model.graph.node[16].output[0]} = layer(" in text


@pytest.mark.parametrize("seed", range(30))
def test_infix_lines_compute_what_the_model_does(seed):
    choice, names, nodes = np.random.default_rng(seed).choice, ["a", "b"], []
    for i in range(12):
        op = choice(["Add", "Sub", "Mul", "Div", "MatMul", "Neg", "Pow"])
        operands = {"Neg": [names[-1]], "Pow": [names[-1], "two"]}.get(op) or [names[-1], choice([*names, "less"])]
        operands = [name if name != "less" or op != "MatMul" else "a" for name in operands]
        nodes.append(f"v{i}_ = {op}({', '.join(operands[:: 1 if op == 'Pow' else choice([1, -1])])})")
        names.append(f"v{i}_")
    head = "(double[2,2] a, double[2,2] b) => (double[2,2] v11_) <double two = {2}, double less = {-1.5}>"
    model = parse(f"{head} {{ {' '.join(nodes)} }}")
    feed, scope = feed_for(model, 0), {}
    exec(listing(model).replace(": double[2,2]", ""), scope)
    with np.errstate(all="ignore"):
        assert_same([scope["main"](**feed)], run(model, feed))


@pytest.mark.parametrize(
    ("operands", "line"),
    [
        ("{1}, {9223372036854775807}, {1}, {2}", "y = x[:, 1::2]"),
        ("{0}, {-1}, {-2}, {1}", "y = x[..., :-1, :]"),
        ("{5}, {0}, {0}, {-1}", "y = x[5:0:-1]"),
        ("{0}, {1}, {-7000}, {1}", "y = Slice(x, [0], [1], [-7000], [1])"),
    ],
)
def test_slices(operands, line):
    constants = ", ".join(f"int64[1] c{i} = {data}" for i, data in enumerate(operands.split(", ")))
    assert code(parse(f"(float[A,B,C] x) => (float y) <{constants}> {{ y = Slice(x, c0, c1, c2, c3) }}")) == [line]


def test_long_formulas_for_sizes_get_names():
    model = parse("""(float[frames] x, int64[1] n) => (float[A] y, float[B] z)
        <int64[1] a = {0}, int64[1] b = {2147483647}, int64[1] c = {3}> {
        t = Slice(x, a, b, a, c)  y = Concat<axis=0>(t, t)  z = Slice(y, a, n) }""")
    text = listing(model)
    assert text.startswith("sizes n_1 = ((frames + 2)//3)\n")
    assert re.search(r"y = Concat\(t, t, axis=0\) +# float\[2\*n_1\]\n +z = y\[:n\]", text)


def test_subgraphs_are_indented_and_sizes_are_symbolic():
    model = parse("""(float[batch,samples] x, bool c) => (float[A,B] y) {
        both = Concat<axis=1>(x, x)
        y = If(c) <else_branch = e () => (float[A,B] v) { v = Softmax<axis=-1>(both) },
                   then_branch = t () => (float[A,B] u) { i = Cast<to=7>(both)  u = Cast<to=1>(i) }> }""")
    assert listing(model) == textwrap.dedent("""\
        sizes S = samples

        def main(x: float[batch,S], c: bool[]):
            both = Concat(x, x, axis=1)     # float[batch,2*S]
            y = If(c):                      # float[batch,2*S]
                then_branch:
                    u = float(int64(both))  # float[batch,2*S]
                    yield u
                else_branch:
                    v = Softmax(both)       # float[batch,2*S]
                    yield v
            return y""")


def test_the_models_own_functions_get_shapes_from_their_calls():
    model = parse(
        """(float[N,3] x) => (float[3,N] y) { y = local.Flip(x) }
        <domain: "local", opset_import: ["": 18]> Flip (a) => (c) { b = Transpose(a)  c = Mul(b, b) }""",
        imports='"local": 1',
    )
    assert re.search(r"def Flip\(a: float\[N,3\]\): +# 1 call\n +b = Transpose\(a\) +# float\[3,N\]", listing(model))


def test_every_operator_is_shown():
    models = [*map(layered_model, range(10)), *map(traps.read_model, (traps.TRAPS / "optimize").glob("*.onnxtxt"))]
    for model in models:
        program = describe(onnxgraft.Model.from_proto(model))
        text, drawing = as_text(program), as_dot(program)
        for op in {node.op_type for node in model.graph.node} & {"If", "Loop", "Scan", "Tanh", "Split", "Reshape"}:
            assert f"{op}(" in text
            assert f"{op}(" in drawing


def test_names_stay_text(cli):
    onnx.save(hostile_model(), "m.onnx")
    lines = cli("show", "m.onnx", "--full-names").out.splitlines()
    assert len(lines) == 4
    assert lines[0].startswith('def main(`a\\x1b[31m"\\n<b>&lt;\\\\N{\\x60}`: ')
    assert all(line.isprintable() for line in lines)


@needs_graphviz
def test_names_stay_text_in_a_drawing(cli):
    onnx.save(hostile_model(), "m.onnx")
    assert cli("show", "m.onnx", "-o", "m.SVG").status == 0
    texts = [element.text for element in ElementTree.parse("m.SVG").iter("{http://www.w3.org/2000/svg}text")]
    assert '`a\\x1b[31m"\\n<b>&lt;\\\\N{\\x60}`' in texts


def test_a_drawing_has_an_edge_for_each_read(cli):
    onnx.save(transformer(2), "m.onnx")
    assert cli("show", "m.onnx", "-o", "m.dot").out == "Wrote m.dot.\n"
    dot = Path("m.dot").read_text("utf-8")
    [bias] = re.findall(r"(n\d+) \[.*bias = -mask", dot)
    assert len(re.findall(f"{bias} -> ", dot)) == 2
    assert dot.count("subgraph cluster") == 2


def test_other_outputs(cli, monkeypatch):
    onnx.save(transformer(), "m.onnx")
    cli("show", "m.onnx", "-o", "m.txt")
    assert Path("m.txt").read_text("utf-8") == cli("show", "m.onnx").out
    assert cli("show", "m.onnx", "-o", "m.onnx").status == 2
    monkeypatch.setenv("PATH", "")
    done = cli("show", "m.onnx", "-o", "m.svg")
    assert (done.status, Path("m.svg").exists()) == (1, False)
    assert "install graphviz" in done.err
