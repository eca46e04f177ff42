"""Symbolic inference of types, shapes and small contents."""

import contextlib
from collections.abc import Sequence

from onnxgraft.ir import DType, Expr, Function, Graph, Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ir.calls import Functions, callee, instantiate
from onnxgraft.ir.declared import declare, declared_dims, restore_declared
from onnxgraft.ir.signature import Signature
from onnxgraft.ops import borrowed, contents, control
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.registry import DTYPES, MALFORMED, SHAPES, Sizes

# A lesson can lead to another in the next pass. Real models need two or three.
MAX_LEARNING_PASSES = 4
# Trying a loop's body costs passes, which multiply with nesting.
_MAX_TRIED_DEPTH = 2
# A damaged model may give floats as sizes.
_SIZE_TYPES = (int, Expr)


class Inference:
    """Replaces the `dtype` and `shape` of values by what holds on every run. `forget` undoes it."""

    def __init__(self, functions: Functions | None = None, *, trust_dim_names: bool = False) -> None:
        self.facts = Facts()
        # Graphs in which a node was found that cannot run.
        self.failing: set[Graph | None] = set()
        self._functions = functions or {}
        self._trust_dim_names = trust_dim_names
        self._tried_depth = 0
        self._root: Graph | None = None

    def run(self, root: Graph) -> None:
        """Infers a main graph, or a function for any call."""
        self.begin(root)
        for _ in range(MAX_LEARNING_PASSES):
            lessons = self.facts.lessons
            self.seed(root)
            self._graph(root)
            if lessons == self.facts.lessons:
                break

    def begin(self, root: Graph) -> None:
        """Notes what is declared, before inference overwrites it."""
        self._root = root
        for graph in root.graphs():
            opaque = [v for node in graph._nodes if node.signature is None for v in node.outputs]
            for value in (*graph.inputs, *graph.outputs, *opaque):
                if value.dtype or value._container:
                    declare(value)

    def seed(self, root: Graph) -> None:
        """Of a model's inputs, only element types, ranks and fixed sizes are facts."""
        for value in root.inputs:
            declared = None if isinstance(root, Function) else declared_dims(value)
            self._assume_declared(value)
            if declared is not None:
                sizes = [self._input_size(value, axis, dim) for axis, dim in enumerate(declared)]
                self._assign(value, tuple(sizes))
                self._follow_unknown(value)

    def _input_size(self, value: Value, axis: int, declared: int | str | None) -> dims.Dim:
        if isinstance(declared, int):
            return declared
        key = declared if declared and self._trust_dim_names else (value, axis)
        return self.facts.symbol(key, declared or "")

    def _graph(self, graph: Graph) -> None:
        graph.sort()
        for value in graph._initializers:
            self.initializer(value)
        for node in graph._nodes:
            if node.subgraphs:
                self.enter(node)
                for subgraph in node.subgraphs:
                    self._graph(subgraph)
            self.node(node)

    @staticmethod
    def initializer(value: Value) -> None:
        if value.const:
            value.dtype, value.shape = value.const.dtype, value.const.shape

    def enter(self, node: Node) -> None:
        """Infers the inputs of a node's subgraphs."""
        for subgraph in node.subgraphs:
            for value in subgraph.inputs:
                self._assume_declared(value)

        def try_body(flows: list[control.Flow]) -> None:
            self._apply(flows)
            self._tried_depth += 1
            try:
                self._graph(node["body"])
            finally:
                self._tried_depth -= 1

        if node.signature:
            with contextlib.suppress(*MALFORMED):
                self._apply(control.flows_in(node, try_body if self._tried_depth < _MAX_TRIED_DEPTH else None))

    def node(self, node: Node, *, learn: bool = True) -> None:
        """Infers a node's outputs from its inputs and from the outputs of its subgraphs."""
        self.facts.learning = learn and node.graph is self._root
        if node.outputs and node.outputs[0].const:
            self.initializer(node.output)
            return
        if (signature := node.signature) is None or node.subgraphs:
            self._opaque(node)
            return
        try:
            shapes = self._shapes(node, signature)
        except MALFORMED as error:
            shapes = []
            if learn and isinstance(error, dims.Impossible):
                self.failing.add(node.graph)
        inputs, followed = node.inputs, False
        for index, value in enumerate(node.outputs):
            sizes = shapes[index] if index < len(shapes) else None
            if inputs and sizes is inputs[0].shape:
                value.shape, value._sizes = inputs[0].shape, None
            else:
                self._assign(value, sizes)
            if value.dtype is None and value._container is None:
                self._assume_declared(value)
            followed = followed or contents.is_followed(value)
        if followed:
            contents.follow(node, self.facts)

    def _shapes(self, node: Node, signature: Signature) -> Sequence[Sizes | None]:
        """Sets the outputs' types on the way."""
        inputs, sources, typed = node.inputs, signature.output_types, True
        for index, value in enumerate(node.outputs):
            source = sources[index] if index < len(sources) else sources[-1]
            if type(source) is int and source < len(inputs):
                value.dtype, value._container = inputs[source].dtype, inputs[source]._container
            else:
                given = DTYPES[node.op](node) if node.op in DTYPES else source
                value.dtype, value._container = given if isinstance(given, DType) else None, None
            typed = typed and (value.dtype is not None or value.omitted)
        rule = SHAPES.get(node.op)
        if rule is None:
            return borrowed.infer(node)
        if not typed:
            with contextlib.suppress(*MALFORMED):
                borrowed.infer(node)
        shapes = rule(node, self.facts)
        return shapes if isinstance(shapes, list) else [shapes] * len(node.outputs)

    def _opaque(self, node: Node) -> None:
        for value in node.outputs:
            self._assume_declared(value)
        if function := callee(node, self._functions):
            self._call(node, function)
        elif node.signature:
            with contextlib.suppress(*MALFORMED):
                self._apply(control.flows_out(node))

    def _call(self, node: Node, function: Function) -> None:
        scratch = Graph(function.name, function.opsets)
        nodes, results = instantiate(node, function, scratch)
        self._graph(scratch)
        self._apply([(value, result, result.shape) for value, result in zip(node.outputs, results, strict=False)])
        for value, result in zip(node.outputs, results, strict=False):
            value._sizes = contents.contents_of(result)
        for inner in nodes:
            scratch._unlink(inner)

    def _apply(self, flows: list[control.Flow]) -> None:
        learning, self.facts.learning = self.facts.learning, False
        for value, like, shape in flows:
            if like.dtype or like._container:
                value.dtype, value._container = like.dtype, like._container
            self._assign(value, shape)
            self._follow_unknown(value)
        self.facts.learning = learning

    def _follow_unknown(self, value: Value) -> None:
        if contents.is_followed(value):
            contents.set_contents(value, None, self.facts)

    @staticmethod
    def _assume_declared(value: Value) -> None:
        """A runtime checks declared types, but not declared shapes."""
        restore_declared(value)
        value.shape = None
        if value._container is not None:
            value._container = borrowed.without_sizes(value._container)

    def _assign(self, value: Value, sizes: Sizes | None) -> None:
        value._sizes = None
        if sizes is None:
            value.shape = None
            return
        shape = []
        for axis, size in enumerate(sizes):
            if not isinstance(size, _SIZE_TYPES) or (isinstance(size, int) and size < 0):
                size = self.facts.symbol((value, axis))  # noqa: PLW2901
            elif isinstance(size, Expr) and not size.is_plain:
                self.facts.is_size(size)
                if dims.weight(size) > contents.MAX_WEIGHT:
                    size = self.facts.symbol(size)  # noqa: PLW2901
            shape.append(size)
        value.shape = tuple(shape)


def forget(root: Graph) -> None:
    """Leaves only the declarations that a file needs: the interface, and what inference cannot tell."""
    for graph in root.graphs():
        interface = {*graph.inputs, *(() if isinstance(graph, Function) else graph.outputs)}
        for value in graph.values():
            declared, value._sizes = value._declared, None
            if declared is not None and (value in interface or value.shape is None):
                restore_declared(value)
            elif value in interface or (declared is not None and (declared.doc_string or declared.metadata_props)):
                value.shape = value.const.shape if value.const else None
            elif value.const or value.default:
                value._declared = None
            else:
                value._declared = value.dtype = value.shape = value._container = None
