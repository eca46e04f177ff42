"""The driver. It alone edits edges.

A sweep visits the nodes in order. Each is inferred, then folded, shared or rewritten; what a
rewrite adds is visited next. Sweeps repeat until one changes nothing, so a second run is idle.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Graph, Node, Unknown, Value
from onnxgraft.ir.calls import Functions
from onnxgraft.ops import Inference
from onnxgraft.ops.inference import MAX_LEARNING_PASSES
from onnxgraft.ops.registry import MALFORMED
from onnxgraft.rewrite import cost
from onnxgraft.rewrite.constants import ConstantPool, inherit_names, lift
from onnxgraft.rewrite.context import RuleBuilder
from onnxgraft.rewrite.dead import is_dead, release
from onnxgraft.rewrite.folding import fold
from onnxgraft.rewrite.inline import inline_branch
from onnxgraft.rewrite.rule import Replacement, Rule
from onnxgraft.rewrite.sharing import Available

_MAX_REWRITES_PER_NODE = 100
_OLDEST_OPSET = 7


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the driver does, besides removing dead nodes."""

    rules: tuple[Rule, ...] = ()
    fold_constants: bool = True
    share_nodes: bool = True
    share_weights: bool = True
    trust_dim_names: bool = False


class Driver:
    """Rewrites one main graph or function. Its values keep what was inferred of them."""

    def __init__(self, root: Graph, functions: Functions, plan: Plan, allowance: cost.Allowance) -> None:
        self._root, self._plan, self._allowance = root, plan, allowance
        self._inference = Inference(functions, trust_dim_names=plan.trust_dim_names)
        self._pool = ConstantPool(root, share=plan.share_weights)
        self._rules: dict[str, list[Rule]] = {}
        for rule in plan.rules:
            for op in rule.ops if root.opsets.get("", 0) >= _OLDEST_OPSET or not rule.is_ours else ():
                self._rules.setdefault(op, []).append(rule)
        self._changed = False
        self._rewrites_left = _MAX_REWRITES_PER_NODE * (10 + sum(len(g._nodes) for g in root.graphs()))

    @np.errstate(all="ignore")  # rules check their results for NaN and infinity
    def run(self) -> None:
        self._inference.begin(self._root)
        facts, learning_passes = self._inference.facts, MAX_LEARNING_PASSES
        while True:
            self._changed, lessons = False, facts.lessons
            self._inference.seed(self._root)
            self._sweep(self._root, Available())
            self._pool.forget_removed()
            if not self._changed:
                learning_passes -= 1
                if lessons == facts.lessons or not learning_passes:
                    return

    def _sweep(self, graph: Graph, available: Available) -> None:
        graph.sort()
        if self._plan.fold_constants or self._plan.share_weights:
            for node in [node for node in graph._nodes if node.op == "Constant" and node.output.const]:
                lift(node)
        for value in graph.initializers:
            self._inference.initializer(value)
            self._changed |= self._pool.share(value) is not value
        for value in graph.inputs:
            available.remember(value)
        op, pending = RuleBuilder(graph, self._inference, available, self._pool), graph.nodes[::-1]
        while pending:
            node = pending.pop()
            if node.graph is not None:
                pending += reversed(self._visit(node, op, available))

    def _visit(self, node: Node, op: RuleBuilder, available: Available) -> list[Node]:
        """Returns the nodes that took its place."""
        if is_dead(node):
            release(node.outputs)
            self._changed = True
            return []
        if node.subgraphs and (branch := self._visit_subgraphs(node, available)):
            self._changed = True
            return inline_branch(node, branch)
        self._inference.node(node)
        known = node.signature is not None
        if known and self._plan.fold_constants and self._fold(node, op.graph):
            return []
        if known and self._plan.share_nodes and self._share(node, available):
            return []
        if node.op in self._rules and (added := self._apply_rules(node, op, known=known)) is not None:
            return added
        for value in node.outputs:
            available.remember(value)
        return []

    def _visit_subgraphs(self, node: Node, available: Available) -> Graph | None:
        """Returns the branch of an If that every successful run takes, if there is one."""
        branches = _branches(node) if self._plan.fold_constants else []
        if branches and (condition := node.inputs[0].const) and condition.size == 1:
            return branches[not condition.numpy().item()]
        self._inference.enter(node)
        self._inference.failing.difference_update(node.subgraphs)
        for subgraph in node.subgraphs:
            # An unknown operator's subgraph may not see the outer graph.
            self._sweep(subgraph, Available(available if node.signature else None))
        # A branch that cannot run must go: once folding shows the fault, runtimes refuse to load the model.
        viable = [branch for branch in branches if branch not in self._inference.failing]
        return viable[0] if len(viable) == 1 else None

    def _share(self, node: Node, available: Available) -> bool:
        twins: Sequence[Value] = ()
        value = node.output
        if value._sizes is not None and len(node.outputs) == 1 and not value._exports:
            equal = available.with_contents(value.dtype, value.shape, value.elements())
            twins = [equal] if equal else ()
        if not twins and (twin := available.twin_of(node)):
            twins = twin.outputs
        if not twins:
            return False
        replacements = _as_mapping(node, twins)
        return cost.identities_needed(replacements) <= 1 and self._replace(replacements)

    def _fold(self, node: Node, graph: Graph) -> bool:
        folded = fold(node, self._allowance)
        if not folded:
            return False
        constants = {old: graph.add_constant(data, old.name) for old, data in folded.items() if old.is_used}
        self._replace(constants)
        for value in constants.values():
            self._pool.admit(value)
        return True

    def _apply_rules(self, node: Node, op: RuleBuilder, *, known: bool) -> list[Node] | None:
        for rule in self._rules[node.op]:
            proposal = None
            try:
                if known or not rule.is_ours:
                    proposal = rule.rewrite(op, node)
            except MALFORMED as error:
                if not (rule.is_ours or isinstance(error, Unknown)):
                    raise
            if proposal is not None or op._nodes or op._constants:
                added = self._accept(rule, node, proposal, op)
                if added is not None:
                    return added
        return None

    def _accept(self, rule: Rule, node: Node, proposal: Replacement, op: RuleBuilder) -> list[Node] | None:
        """Returns the new nodes, or None if the proposal is no improvement. `op` is left empty."""
        replacements = _as_mapping(node, proposal)
        built = [*(value for added in op._nodes for value in added.outputs), *op._constants]
        release(built, keep=set(replacements.values()))
        accepted = replacements and not (rule.is_ours and self._is_worse(replacements, op))
        if accepted and op._constants:
            inherit_names(op._constants, cost.freed_by(replacements, replacements.values()).constants)
        accepted = accepted and self._replace(replacements)
        release(built)
        nodes, constants = op._nodes, op._constants
        op._reset()
        if not accepted:
            return None
        self._rewrites_left -= 1
        if self._rewrites_left < 0:
            raise GraftError(f"the rule {rule.name!r} never stops: it, or another, undoes its own work at {node}")
        for old, new in replacements.items():
            if not new.name and new.producer:
                new.name = old.name
                new.producer.name = new.producer.name or (old.producer.name if old.producer else "")
        for value in constants:
            self._pool.admit(value)
        return nodes

    def _is_worse(self, replacements: Mapping[Value, Value], op: RuleBuilder) -> bool:
        """More nodes, more bytes than allowed, or built on what it is to replace."""
        if any(value in replacements for node in op._nodes for value in node.inputs):
            return True
        nodes = sum(node.graph is not None for node in op._nodes) + cost.identities_needed(replacements)
        added = cost.bytes_of(value for value in op._constants if value.graph)
        if nodes == 0 and added <= cost.FREE_BYTES:
            return False
        freed = cost.freed_by(replacements, replacements.values())
        return nodes > len(freed.nodes) or not self._allowance.covers(added, freed)

    def _replace(self, replacements: Mapping[Value, Value]) -> bool:
        changed = False
        for old, new in replacements.items():
            if _is_needed_identity(old, new):
                changed |= bool(old._uses)
                for reader in old.readers:
                    reader._swap_input(old, new)
            else:
                old.replace_with(new)
                changed = True
        release(replacements)
        self._changed |= changed
        return changed


def _is_needed_identity(old: Value, new: Value) -> bool:
    """Whether `old` is an output that only gives `new` a second name."""
    if not old._exports or old.op != "Identity" or old.operands[0] is not new:
        return False
    return old.graph is not None and not old.graph._can_rename(new)


def _branches(node: Node) -> list[Graph]:
    """Those of a well-formed If: then, else."""
    branches = [node["then_branch"], node["else_branch"]] if node.op == "If" and node.signature else []
    fit = (isinstance(b, Graph) and len(b.outputs) == len(node.outputs) and not b.inputs for b in branches)
    return branches if all(fit) else []


def _as_mapping(node: Node, proposal: Replacement) -> dict[Value, Value]:
    pairs: Iterable[tuple[Value, Value]]
    match proposal:
        case None:
            return {}
        case Value():
            pairs = [(node.output, proposal)]
        case Mapping():
            pairs = proposal.items()
        case _:
            pairs = zip(node.outputs, proposal, strict=True)
    return {old: new for old, new in pairs if old.is_used and old is not new}
