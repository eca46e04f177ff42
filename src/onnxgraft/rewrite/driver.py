"""The driver. It alone edits edges.

A sweep visits the nodes in order. Each is inferred, then folded, shared or rewritten; what a
rewrite adds is visited next. Sweeps repeat until one changes nothing, so optimising again changes nothing.
"""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning, blame
from onnxgraft.ir import Function, Graph, Impossible, Node, Unknown, Value
from onnxgraft.model import Model
from onnxgraft.ops import Inference, control
from onnxgraft.ops.declarations import inferring, needed
from onnxgraft.ops.inference import MAX_LEARNING_PASSES
from onnxgraft.rewrite import cost
from onnxgraft.rewrite.branches import known_inside
from onnxgraft.rewrite.constants import ConstantPool, lift
from onnxgraft.rewrite.dead import prune_model, release
from onnxgraft.rewrite.folding import fold
from onnxgraft.rewrite.heritage import name_new_nodes, name_new_weights
from onnxgraft.rewrite.inline import inline_branch
from onnxgraft.rewrite.plan import FOLD_CONSTANTS, SHARE_NODES, SHARE_WEIGHTS, Plan, Proposal
from onnxgraft.rewrite.progress import Progress
from onnxgraft.rewrite.record import Record
from onnxgraft.rewrite.rule import Kind, Replacement, Rule
from onnxgraft.rewrite.rule_builder import RuleBuilder
from onnxgraft.rewrite.sharing import Available
from onnxgraft.rewrite.steps import Steps
from onnxgraft.targets.cpu.kernels import hides_end_of_reversal
from onnxgraft.targets.legality import is_allowed

_MAX_REWRITES_PER_NODE = 100


@np.errstate(all="ignore")  # rules check their results for NaN and infinity
def rewrite(model: Model, plan: Plan, allowance: cost.Allowance, record: Record) -> None:
    """Rewrites the functions, and then the main graph."""
    policy, steps = functools.partial(needed, sharpen=plan.sharpen_outputs), Steps(model)
    count = record.count
    for root in reversed(model.roots()):
        with inferring(root, model.functions, policy, trust_dim_names=plan.trust_dim_names) as inference:
            _Driver(root, inference, plan, allowance, record, steps).run()
            if plan.sharpen_outputs and root is model.graph and root in inference.failing:
                node, reason = inference.failing[root]
                raise GraftError(f"the model cannot run at these input sizes: in {node}, {reason}")
    # The step for whose sake a function was left alone may be gone by now.
    if model.functions and steps.has_held_back and record.count > count:
        prune_model(model)
        rewrite(model, plan, allowance, record)


class _Driver:
    def __init__(
        self, root: Graph, inference: Inference, plan: Plan, allowance: cost.Allowance, record: Record, steps: Steps
    ) -> None:
        self._root, self._inference, self._plan = root, inference, plan
        self._allowance, self._record, self._steps = allowance, record, steps
        self._pool = ConstantPool(root, share=plan.share_weights)
        self._rules = plan.rules_by_operator(root.opsets.get("", 0))
        self._progress = Progress()
        self._changed = False
        self._rewrites_left = _MAX_REWRITES_PER_NODE * (10 + sum(graph.node_count for graph in root.graphs()))

    def run(self) -> None:
        facts, learning_passes = self._inference.facts, MAX_LEARNING_PASSES
        while True:
            self._changed, self._progress, learnt = False, Progress(), facts.learnt
            if not isinstance(self._root, Function):  # a search of the whole model for each would take too long
                self._steps.forget()
            self._inference.seed(self._root)
            self._sweep(self._root, Available())
            self._pool.forget_removed()
            if not self._changed:
                learning_passes -= 1
                if learnt == facts.learnt or not learning_passes:
                    return

    def _sweep(self, graph: Graph, available: Available) -> None:
        if self._plan.fold_constants or self._plan.share_weights:
            for node in graph.nodes:
                if node.op == "Constant" and not node.is_opaque and node.output.const:
                    lift(node)
        for value in graph.initializers:
            self._inference.initializer(value)
            self._share_weight(value)
            if not self._record.is_full and (twin := self._pool.transposed_twin_of(value)):
                self._take_step(SHARE_WEIGHTS, value, {})
                self._pool.merge(value, twin, transposed=True)
        graph.sort()
        for value in graph.inputs:
            available.remember(value)
        op, pending = RuleBuilder(graph, self._inference, available, self._pool), graph.nodes[::-1]
        while pending:
            node = pending.pop()
            if node.graph is not None:
                pending += reversed(self._visit(node, op, available))

    def _visit(self, node: Node, op: RuleBuilder, available: Available) -> list[Node]:
        """Returns the nodes that took its place."""
        if node.is_dead:
            release(node.outputs)
            self._changed = True
            return []
        if node.subgraphs and (branch := self._visit_subgraphs(node, available)):
            self._take_step(FOLD_CONSTANTS, node, dict(zip(node.outputs, branch.outputs, strict=True)))
            return inline_branch(node, branch)
        self._inference.node(node)
        if self._record.is_full or hides_end_of_reversal(node.output):
            return []
        is_ordinary = not node.is_hidden and node.signature is not None
        if is_ordinary and self._plan.fold_constants and self._fold(node, op.graph):
            return []
        if not node.is_hidden and self._plan.share_nodes and self._share(node, available):
            return []
        if rules := self._rules.get(node.op):
            tried = rules if is_ordinary else [rule for rule in rules if self._plan.tries_on_opaque(rule, node)]
            if (added := self._apply(tried, node, op)) is not None:
                return added
        for value in node.outputs:
            available.remember(value)
        return []

    def _take_step(self, name: str, subject: Node | Value, replacements: Mapping[Value, Value]) -> None:
        """Every change passes here, just before it is made."""
        self._record.note(name, subject, replacements)
        self._changed = True

    def _visit_subgraphs(self, node: Node, available: Available) -> Graph | None:
        """Returns the branch of an If that every successful run takes, if there is one."""
        decides = self._plan.fold_constants and node.op == "If" and control.is_well_formed(node)
        branches: list[Graph] = [node["then_branch"], node["else_branch"]] if decides else []
        if branches and (condition := node.inputs[0].const) and condition.size == 1 and not self._record.is_full:
            return branches[not condition.numpy().item()]
        self._inference.enter(node)
        for subgraph in node.subgraphs:
            with self._inference.inside(subgraph):
                if branches:
                    self._use_condition(subgraph)
                # An unknown operator's subgraph may not see the outer graph.
                self._sweep(subgraph, Available() if node.is_opaque else available.nested())
        # A branch that always fails must go. Folding has made its fault visible, so runtimes would refuse the model.
        viable = [branch for branch in branches if branch not in self._inference.failing]
        return viable[0] if len(viable) == 1 and not self._record.is_full else None

    def _use_condition(self, branch: Graph) -> None:
        for condition, data, readers in known_inside(branch):
            if not self._record.is_full:
                self._take_step(FOLD_CONSTANTS, condition, {})
                known = branch.add_constant(data)
                for reader in readers:
                    reader.replace_input(condition, known)

    def _share_weight(self, value: Value) -> None:
        if not self._record.is_full and (twin := self._pool.twin_of(value)):
            self._take_step(SHARE_WEIGHTS, value, {value: twin})
            self._pool.merge(value, twin)

    def _admit(self, constants: Iterable[Value]) -> None:
        for value in constants:
            if value.graph:
                self._pool.store(value)
                self._share_weight(value)

    def _share(self, node: Node, available: Available) -> bool:
        twins: Sequence[Value] = ()
        value = node.output
        if value.contents is not None and len(node.outputs) == 1 and not value.is_output:
            equal = available.with_contents(value.dtype, value.shape, value.elements())
            twins = [equal] if equal else ()
        if not twins and (twin := available.twin_of(node)):
            twins = twin.outputs
        if not twins or (self._plan.keeps and self._plan.keeps(node)):
            return False
        replacements = _as_mapping(node, twins)
        if not _changes_something(replacements) or cost.identities_needed(replacements) > 1:
            return False
        self._replace(SHARE_NODES, node, replacements)
        return True

    def _fold(self, node: Node, graph: Graph) -> bool:
        folded = fold(node, self._allowance, self._steps, self._inference)
        if not folded:
            return False
        constants = {old: graph.add_constant(data, old.name) for old, data in folded.items() if old.is_used}
        for value in constants.values():
            self._inference.initializer(value)
        self._replace(FOLD_CONSTANTS, node, constants)
        self._admit(constants.values())
        return True

    def _apply(self, rules: list[Rule], node: Node, op: RuleBuilder) -> list[Node] | None:
        for rule in rules:
            try:
                replacement = rule.rewrite(op, node)
                replacements = None if replacement is None else _as_mapping(node, replacement)
            except (Unknown, Impossible):
                replacements = None
            except Exception as error:
                blame(error, "rule", rule.name, node)
                raise
            if replacements or op.added_nodes or op.added_constants:
                added = self._consider(rule, node, replacements or {}, op)
                if added is not None:
                    return added
        return None

    def _consider(self, rule: Rule, node: Node, replacements: dict[Value, Value], op: RuleBuilder) -> list[Node] | None:
        """Returns the new nodes, or None if the plan refuses them. `op` is left empty."""
        nodes, constants = op.hand_over()
        built = [*(value for added in nodes for value in added.outputs), *constants]
        release(built, keep=set(replacements.values()))
        proposal = Proposal(replacements, [n for n in nodes if n.graph], [value for value in constants if value.graph])
        if not (
            _changes_something(replacements)
            and self._is_safe(rule, node, proposal)
            and self._plan.accepts(rule, proposal, self._allowance, self._progress)
        ):
            release(built)
            return None
        if proposal.constants:
            name_new_weights(proposal.constants, cost.freed_by(replacements, replacements.values()).constants)
        name_new_nodes(node, proposal.nodes, replacements)
        self._replace(rule.name, node, replacements)
        self._admit(proposal.constants)
        self._rewrites_left -= 1
        if self._rewrites_left < 0:
            self._end_circle(node)
        return proposal.nodes

    def _is_safe(self, rule: Rule, node: Node, proposal: Proposal) -> bool:
        """What nobody asked for must not round otherwise before a step, nor keep a model from running."""
        if rule.kind not in (Kind.SIMPLIFIES, Kind.FUSES):
            return True
        if not rule.exact and any(value in self._steps for value in proposal.replacements):
            return False
        lacking = [added for added in proposal.nodes if not self._plan.target.runs(added)]
        return not lacking or (all(map(is_allowed, lacking)) and not self._plan.target.runs(node))

    def _end_circle(self, node: Node) -> None:
        """A circle with a user's rule in it is theirs to mend. One of ours alone only ends the rewriting."""
        names = list(dict.fromkeys(self._record.recent))
        custom = [rule.name for rule in self._plan.rules if rule.kind is Kind.CUSTOM and rule.name in names]
        if custom:
            opponents = " and ".join(repr(name) for name in names if name != custom[0])
            cause = f"its work is undone by {opponents}" if opponents else "it undoes its own work"
            raise GraftError(f"the rule {custom[0]!r} never stops: {cause}, at {node}")
        self._rules = {}
        message = f"the rules {', '.join(names)} go round at {node}; the model is right, but not fully optimised"
        warnings.warn(message, GraftWarning, stacklevel=1)

    def _replace(self, name: str, node: Node, replacements: Mapping[Value, Value]) -> None:
        self._take_step(name, node, replacements)
        self._steps.hand_on(replacements)
        for old, new in replacements.items():
            if _is_needed_identity(old, new):
                for reader in old.readers:
                    reader.replace_input(old, new)
            else:
                old.replace_with(new)
        release(replacements)


def _is_needed_identity(old: Value, new: Value) -> bool:
    """Whether `old` is an output that only gives `new` a second name."""
    if not old.is_output or old.op != "Identity" or old.operands[0] is not new:
        return False
    return old.graph is not None and not old.graph.can_rename(new)


def _changes_something(replacements: Mapping[Value, Value]) -> bool:
    return any(old.reader_count or not _is_needed_identity(old, new) for old, new in replacements.items())


def _as_mapping(node: Node, replacement: Replacement) -> dict[Value, Value]:
    pairs: Iterable[tuple[Value, Value]]
    match replacement:
        case Value():
            pairs = [(node.output, replacement)]
        case Mapping():
            pairs = replacement.items()
        case _:
            pairs = zip(node.outputs, replacement or (), strict=True)
    return {old: new for old, new in pairs if old.is_used and old is not new}
