"""Taking each node of a model through the versions of its operator."""

import functools
from collections.abc import Sequence

from onnx import defs

from onnxgraft.errors import GraftError
from onnxgraft.ir import Graph, Impossible, Node, Ref, Unknown, Value
from onnxgraft.ir.calls import callee, check_inlined_size, instantiate
from onnxgraft.ir.clone import Cloner
from onnxgraft.ir.signature import Signature, find_signature
from onnxgraft.model import Model
from onnxgraft.ops import Builder, Inference
from onnxgraft.ops.declarations import inferring, needed
from onnxgraft.opsets import schemas, withdrawn
from onnxgraft.opsets.adapters import DOWN, NEWEST, OLDEST, UP, adapters_between, next_change, require, usable
from onnxgraft.opsets.attention import follow_the_runtime
from onnxgraft.opsets.functions import specialize
from onnxgraft.opsets.ir_versions import oldest_ir_version
from onnxgraft.rewrite.dead import release
from onnxgraft.rewrite.heritage import name_new_nodes
from onnxgraft.rewrite.inline import take_place

CONVERTIBLE_DOMAINS = ("", "ai.onnx.ml")


def convert(model: Model, target: int, domain: str = "") -> None:
    """Changes a model's opset in place, and never its meaning: what cannot be kept is refused."""
    newest = min(NEWEST, defs.onnx_opset_version())
    if all(root.opsets.get(domain) in (target, None) for root in model.roots()):
        model.opsets[domain] = target
        model.ir_version = oldest_ir_version(model)
        return
    if not domain and not OLDEST <= target <= newest:
        raise GraftError(f"there is no conversion to opset {target}: choose one from {OLDEST} to {newest}")
    if model.source.training_info:
        raise GraftError("a model with training info cannot change its opset")
    if not domain and target < 9 and model.functions:
        raise GraftError(f"local functions cannot be converted to opset {target}, which has no integer Constant")
    check_inlined_size(model.graph, model.functions)
    specialize(model, lambda node: node.domain == domain and _needs_attribute_values(node, target))
    narrowed: set[str] = set()
    for root in (*model.roots(), *_own_default_graphs(model)):
        if root.opsets.get(domain, target) != target:
            _Conversion(model, root, domain, target, narrowed).run()
    model.opsets[domain] = target
    if narrowed:
        schemas.check_types(model, narrowed, target)
    model.ir_version = oldest_ir_version(model)


def spell_out(model: Model, nodes: Sequence[Node]) -> dict[Node, Exception]:
    """Replaces nodes by ONNX's definitions of their operators. Returns those that have none, each with the reason."""
    failures: dict[Node, Exception] = {}
    narrowed: set[str] = set()
    for root in model.roots():
        if own := [node for node in nodes if node.graph and node.graph.root is root]:
            failures |= _Conversion(model, root, "", root.opsets[""], narrowed).expand(own)
    if narrowed:
        schemas.check_types(model, narrowed, model.opsets[""])
    return failures


def _own_default_graphs(model: Model) -> list[Graph]:
    """Copies of a model share the graphs that are defaults of functions' attributes."""
    copies = []
    for function in model.functions.values():
        for name, default in function.attributes.items():
            if isinstance(default, Graph):
                function.attributes[name] = Cloner().graph(default)
                copies.append(function.attributes[name])
    return copies


def _needs_attribute_values(node: Node, target: int) -> bool:
    assert node.graph
    version = node.graph.opsets.get(node.domain, target)
    if _needs_adapting(node.domain, node.op_type, version, target):
        return True
    new = usable(node.domain, node.op_type, target)
    referred = {name for name, value in node.attributes.items() if isinstance(value, Ref)}
    return new is not None and not referred <= new.defaults.keys()


@functools.cache
def _needs_adapting(domain: str, op_type: str, version: int, target: int) -> bool:
    """Whether an operator needs an adapter or its definition, because the schemas alone cannot convert it."""
    if not domain and withdrawn.is_early_layer_normalization(op_type, version, target):
        return True
    if not domain and withdrawn.is_withdrawn(op_type, version, target):
        return True
    changes = next_change(domain, op_type, version, target) is not None
    return changes and (not usable(domain, op_type, target) or any(adapters_between(domain, op_type, version, target)))


class _Conversion:
    """Of one main graph or function. `narrowed` gathers the operators whose types must be checked afterwards."""

    def __init__(self, model: Model, root: Graph, domain: str, target: int, narrowed: set[str]) -> None:
        self._root, self._domain, self._target, self._narrowed = root, domain, target, narrowed
        self._functions, self._inference = model.functions, Inference(model.functions)

    def run(self) -> None:
        root, domain, target = self._root, self._domain, self._target
        version = root.opsets[domain]
        if version > defs.onnx_opset_version():
            raise GraftError(f"opset {version} is newer than the installed onnx, so it cannot be converted")
        nodes = [node for node in root.walk() if node.domain == domain]
        defects = {node: node.defect for node in nodes}
        if not any(_needs_adapting(domain, node.op_type, version, target) for node in nodes):
            self._convert(defects, version)
            return
        with inferring(root, self._functions, needed) as self._inference:
            self._inference.run(root)
            self._convert(defects, version)

    def expand(self, nodes: list[Node]) -> dict[Node, Exception]:
        failures: dict[Node, Exception] = {}
        with inferring(self._root, self._functions, needed) as self._inference:
            self._inference.run(self._root)
            for node in nodes:
                assert node.signature
                try:
                    release([*node.inputs, *self._expand(node, node.signature)])
                except (Unknown, Impossible) as error:
                    if node.graph is None:  # it is what the definition uses that this opset lacks
                        raise GraftError(f"{node} cannot be spelled out in opset {self._target}: {error}") from None
                    failures[node] = error
        return failures

    def _convert(self, defects: dict[Node, str], version: int) -> None:
        """`defects` has each node, and what is wrong with it in the old opset."""
        self._root.opsets[self._domain] = self._target
        let_go: list[Value] = []
        for node, defect in defects.items():
            try:
                require(not (defect and _needs_adapting(node.domain, node.op_type, version, self._target)), defect)
                let_go += self._node(node, version)
            except (Unknown, Impossible, GraftError) as error:
                raise schemas.refusal(node, self._target, error) from None
        release(let_go)

    def _node(self, node: Node, version: int) -> list[Value]:
        """Returns the values that may have lost their last reader."""
        assert node.graph
        domain, target = self._domain, self._target
        inputs, op = node.inputs, Builder(node.graph, self._inference)
        if withdrawn.is_early_layer_normalization(node.op, version, target):
            withdrawn.adopt_layer_normalization(op, node)
            version = 17
        if withdrawn.is_withdrawn(node.op, version, target) and not callee(node, self._functions):
            require(inputs and len(node.outputs) == 1, "ONNX has withdrawn this operator")
            self._replace(node, [withdrawn.SPELLINGS[node.op](op, node, inputs[0])], op)
            return _touched(inputs, op)
        first = old = find_signature(domain, node.op_type, version)
        if old is None:
            require(not find_signature(domain, node.op_type, target), f"opset {version} does not define it")
            return []
        while change := next_change(domain, node.op_type, version, target):
            require(domain or OLDEST < change[0] <= NEWEST, f"we do not know what changed in opset {change[0]}")
            for adapter in (UP if version < target else DOWN).get((node.op_type, change[0]), ()):
                with node.read_as(old):
                    results = adapter(op, node)
                if results is not None:
                    self._replace(node, [results] if isinstance(results, Value) else results, op)
                    return _touched(inputs, op)
            new = usable(domain, node.op_type, change[1])
            if new is None:
                return [*_touched(inputs, op), *self._expand(node, old)]
            schemas.conform(node, old, new)
            old, version = new, change[1]
        if first is not old and schemas.narrows(first, old):
            self._narrowed.add(node.op_type)
        self._narrowed.update(added.op_type for added in op.added_nodes)
        name_new_nodes(node, op.added_nodes, {})
        return _touched(inputs, op)

    def _replace(self, node: Node, results: Sequence[Value], op: Builder) -> None:
        self._narrowed.update(added.op_type for added in op.added_nodes)
        for old, new in zip(node.outputs, results, strict=False):
            new.proven, new.name = old.proven, old.name
        name_new_nodes(node, op.added_nodes, dict(zip(node.outputs, results, strict=False)))
        take_place(node, results)

    def _expand(self, node: Node, signature: Signature) -> list[Value]:
        """Puts ONNX's own definition in the place of an operator that the target lacks, and converts that."""
        assert node.graph
        graph = node.graph
        with node.read_as(signature):
            function = schemas.definition(node, signature)
        body = Graph(function.name, function.opsets)
        node.outputs = tuple(value for value in node.outputs if not value.omitted)
        _, results = instantiate(node, function, body)
        self._inference.graph(body)
        if node.op == "Attention" and (node["is_causal"] or node.input(3)):
            follow_the_runtime(Builder(body, self._inference))
        inner = list(body.walk())
        self._narrowed.update(part.op_type for part in inner)
        for value in body.initializers:
            graph.adopt(value)
        for part in body.nodes:
            graph.add(part)
        self._replace(node, results, Builder(graph))
        for part in inner:  # so that a refusal names the operator that the user knows
            part.name = f"{node.name}/{node.op_type}".lstrip("/")
            part.take_notes(node)
        return [value for part in inner for value in (*part.outputs, *self._node(part, function.opsets[""]))]


def _touched(inputs: Sequence[Value], op: Builder) -> list[Value]:
    return [*inputs, *op.added_constants, *(added.output for added in op.added_nodes)]
