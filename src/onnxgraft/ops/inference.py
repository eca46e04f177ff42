"""Symbolic inference of types, shapes and small contents."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from onnxgraft.errors import blame
from onnxgraft.ir import DType, Expr, Function, Graph, Impossible, Malformed, Node, Type, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ir.calls import Functions, callee, instantiate
from onnxgraft.ir.signature import Signature
from onnxgraft.ir.types import UNTYPED
from onnxgraft.ops import contents, control, onnx_fallback
from onnxgraft.ops.facts import Facts, Lessons
from onnxgraft.ops.private import PRIVATE
from onnxgraft.ops.registry import DTYPES, SHAPES, Sizes

# One constraint can lead to another in the next pass. Real models need two or three passes.
MAX_LEARNING_PASSES = 4
# Trying a loop's body costs passes, which multiply with nesting.
_MAX_TRIED_DEPTH = 2


class Inference:
    """Gives values their `proven` type. Open one with `declarations.inferring`, which also ends it."""

    def __init__(
        self, functions: Functions | None = None, *, trust_dim_names: bool | frozenset[str] = False, sizes: bool = True
    ) -> None:
        """Without `sizes` it finds only element types, which is much quicker. Trust may be in some inputs only."""
        self._wants_sizes = sizes
        self.facts = Facts()
        # For each graph, the first node that was found to fail on every run, and why.
        self.failing: dict[Graph | None, tuple[Node, str]] = {}
        # Sees each node that `graph` has inferred, those in a function once for each call.
        self.listener: Callable[[Node], None] | None = None
        self._functions = functions or {}
        self._trust_dim_names = trust_dim_names
        self._tried_depth = 0
        self._lessons: dict[Graph, Lessons] = {}
        # The graph whose nodes are sure to run, given the open scopes of `facts`.
        self._running: Graph | None = None

    def run(self, root: Graph) -> None:
        """Infers a main graph, or a function for any call."""
        for _ in range(MAX_LEARNING_PASSES):
            learnt = self.facts.learnt
            self.seed(root)
            self.graph(root)
            if learnt == self.facts.learnt:
                break

    def seed(self, root: Graph) -> None:
        """Begins a pass. Of a model's inputs, only element types, ranks and fixed sizes are facts."""
        self._running = root
        for value in root.inputs:
            declared = None if isinstance(root, Function) else value.declared.written_shape
            sizes = None if declared is None else [self._input_size(value, *axis) for axis in enumerate(declared)]
            self._prove(value, value.declared.without_sizes(), sizes)
            self._follow_unknown(value)

    def _input_size(self, value: Value, axis: int, declared: int | str | None) -> dims.Dim:
        if isinstance(declared, int):
            return declared
        trusted = self._trust_dim_names
        key = (
            declared
            if declared and (value.name in trusted if isinstance(trusted, frozenset) else trusted)
            else (value, axis)
        )
        return self.facts.symbol(key, declared or "")

    def graph(self, graph: Graph) -> None:
        """Infers the nodes of a graph from what is known of its inputs."""
        graph.sort()
        for value in graph.initializers:
            self.initializer(value)
        for node in graph.nodes:
            if node.subgraphs:
                self.enter(node)
                for subgraph in node.subgraphs:
                    with self.inside(subgraph):
                        self.graph(subgraph)
            self.node(node)
            if self.listener:
                self.listener(node)

    @staticmethod
    def initializer(value: Value) -> None:
        if value.proven is None or value.proven is UNTYPED:
            value.proven = Type.of(value.const) if value.const else value.declared

    @contextlib.contextmanager
    def inside(self, subgraph: Graph) -> Iterator[None]:
        """A branch learns from its own nodes. The body of a loop does not, as it also gives the shapes for no turns."""
        self.failing.pop(subgraph, None)
        running = self._running
        self._running = subgraph if subgraph.owner and subgraph.owner.op == "If" else None
        # In a loop, sizes may be assumed only for a trial, so what follows from them is not kept.
        lessons = self._lessons.setdefault(subgraph, Lessons({}, {})) if control.runs_at_most_once(subgraph) else None
        outer: dict[Value, Type | None] = {}
        try:
            with self.facts.scope(lessons):
                if lessons is not None:
                    self.facts.assume(Lessons(dict(control.equal_sizes_in(subgraph)), {}))
                if self.facts.has_equalities:
                    outer = {value: value.proven for value in subgraph.captures() if not value.const}
                    self._refine(outer)
                yield
        finally:
            self._running = running
            for value, proven in outer.items():
                value.proven = proven

    def _refine(self, values: Iterable[Value]) -> None:
        for value in values:
            dtype, shape, container, elements = value.known
            if elements is not None:
                elements = np.array(np.frompyfunc(self.facts.resolve, 1, 1)(elements), object)
            value.proven = Type(dtype, shape and tuple(map(self.facts.resolve, shape)), container, elements)

    def enter(self, node: Node) -> None:
        """Infers the inputs of a node's subgraphs."""
        for subgraph in node.subgraphs:
            for value in subgraph.inputs:
                self._assume_declared(value)

        def try_body(flows: list[control.Flow]) -> None:
            self._apply(flows)
            self._tried_depth += 1
            try:
                self.graph(node["body"])
            finally:
                self._tried_depth -= 1

        if control.is_understood(node):
            with contextlib.suppress(Unknown, Impossible):
                self._apply(control.flows_in(node, try_body if self._tried_depth < _MAX_TRIED_DEPTH else None))

    def node(self, node: Node, *, learn: bool = True) -> None:
        """Infers a node's outputs from its inputs and from the outputs of its subgraphs."""
        self.facts.learning = learn and node.graph is self._running
        outputs, signature = node.outputs, node.signature
        if outputs and outputs[0].const:
            self.initializer(outputs[0])
            return
        given = [value.proven or value.declared for value in node.inputs]
        if signature is None or node.is_opaque or not signature.takes(tuple([found.dtype for found in given])):
            node.is_hidden = signature is not None or node.has_references
            self._opaque(node)
            return
        if node.subgraphs:
            self._control(node)
            return
        node.is_hidden, types = False, self._element_types(node, signature, given)
        shapes, followed = self._shapes(node, types, learn), False
        for value, like, sizes in zip(outputs, types, shapes, strict=False):
            if like.dtype is None and like.container is None:
                self._assume_declared(value)
            elif sizes is like.shape and like.contents is None:  # that of an input, which can be shared
                value.proven = like
            else:
                value.proven = Type(like.dtype, self._shape(value, sizes), like.container)
            followed = followed or (like.dtype in contents.FOLLOWED_TYPES and contents.is_followed(value))
        if followed:
            contents.follow(node, self.facts)

    @staticmethod
    def _element_types(node: Node, signature: Signature, given: list[Type]) -> list[Type]:
        """For each output, a type of which only `dtype` and `container` count."""
        sources, types = signature.output_types, []
        for index in range(len(node.outputs)):
            source = sources[index] if index < len(sources) else sources[-1]
            if type(source) is int and source < len(given):
                types.append(given[source])
            else:
                dtype = DTYPES[node.op](node) if node.op in DTYPES else source
                types.append(Type(dtype) if isinstance(dtype, DType) else UNTYPED)
        return types

    def _shapes(self, node: Node, types: list[Type], learn: bool) -> Sequence[Sizes | None]:
        """One for each output. Where onnx's inference is asked, it also completes `types`."""
        rule = SHAPES.get(node.op)
        try:
            if rule is None:
                return onnx_fallback.infer(node, types)
            for index, like in enumerate(types):
                if like.dtype is None and like.container is None and not node.outputs[index].omitted:
                    with contextlib.suppress(Unknown):
                        onnx_fallback.infer(node, types)
                    break
            shapes = rule(node, self.facts) if self._wants_sizes else []
        except Unknown as error:
            node.is_hidden = isinstance(error, Malformed)
        except Impossible as error:
            node.is_hidden = True
            if learn:
                self.failing.setdefault(node.graph, (node, str(error)))
        except Exception as error:
            blame(error, "shape rule", rule.__name__ if rule else "of onnx", node)
            raise
        else:
            return [*shapes, *[None] * len(types)] if isinstance(shapes, list) else [shapes] * len(types)
        return [None] * len(types)

    def _control(self, node: Node) -> None:
        for value in node.outputs:
            self._assume_declared(value)
        node.is_hidden = node.op in control.OPERATORS and not control.is_well_formed(node)
        if control.is_understood(node):
            with contextlib.suppress(Unknown, Impossible):
                self._apply(control.flows_out(node))
            if node.op == "If" and all(branch in self.failing for branch in node.subgraphs):
                self.failing.setdefault(node.graph, self.failing[node.subgraphs[0]])
            if node.op == "If" and node.graph is self._running and node.subgraphs[0] in self._lessons:
                first, second = (self._lessons[branch] for branch in node.subgraphs)
                self.facts.assume(first.shared_with(second))

    def _opaque(self, node: Node) -> None:
        for value in node.outputs:
            self._assume_declared(value)
        if function := callee(node, self._functions):
            self._call(node, function)
        elif node.op in PRIVATE and node.is_unknown and not node.has_references:
            with contextlib.suppress(Unknown, Impossible):
                pairs = zip(node.outputs, PRIVATE[node.op](node, self.facts), strict=False)
                self._apply([(value, Type(dtype), sizes) for value, (dtype, sizes) in pairs])

    def _call(self, node: Node, function: Function) -> None:
        scratch = Graph(function.name, function.opsets)
        nodes, results = instantiate(node, function, scratch)
        self.graph(scratch)
        self._apply([(value, result.known, result.shape) for value, result in zip(node.outputs, results, strict=False)])
        for value, result in zip(node.outputs, results, strict=False):
            value.proven = value.known._replace(contents=contents.contents_of(result))
        for inner in nodes:
            scratch.unlink(inner)

    def _apply(self, flows: list[control.Flow]) -> None:
        learning, self.facts.learning = self.facts.learning, False
        for value, like, shape in flows:
            self._prove(value, like if like.is_known else value.known, shape)
            self._follow_unknown(value)
        self.facts.learning = learning

    def _follow_unknown(self, value: Value) -> None:
        if contents.is_followed(value):
            contents.set_contents(value, None, self.facts)

    @staticmethod
    def _assume_declared(value: Value) -> None:
        """A runtime checks declared element types, but not declared shapes."""
        value.proven = value.declared.without_sizes()

    def _prove(self, value: Value, like: Type, sizes: Sequence[dims.Dim | None] | None) -> None:
        value.proven = Type(like.dtype, self._shape(value, sizes), like.container)

    def _shape(self, value: Value, sizes: Sequence[dims.Dim | None] | None) -> dims.Shape | None:
        """With a symbol for each size that is not known, or too long to be of use."""
        if sizes is None:
            return None
        shape = []
        for axis, size in enumerate(sizes):
            if size is None or (isinstance(size, int) and size < 0):
                size = self.facts.symbol((value, axis))  # noqa: PLW2901
            elif isinstance(size, Expr) and not size.is_plain:
                self.facts.is_size(size)
                if dims.weight(size) > contents.MAX_WEIGHT:
                    size = self.facts.symbol(size)  # noqa: PLW2901
            shape.append(size)
        return tuple(shape)
