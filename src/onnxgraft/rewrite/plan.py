"""What a run of the driver does, and which proposals of its rules it takes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from onnxgraft.ir import Node, Value
from onnxgraft.rewrite import cost
from onnxgraft.rewrite.progress import Progress
from onnxgraft.rewrite.rule import Kind, Rule
from onnxgraft.targets import CPU, Target

# The work of the driver itself. Users choose it by these names, as they do rules.
FOLD_CONSTANTS, SHARE_NODES, SHARE_WEIGHTS = "fold-constants", "share-nodes", "share-weights"


class Proposal(NamedTuple):
    """What a rule has built, and the values that are to be replaced."""

    replacements: Mapping[Value, Value]
    nodes: list[Node]
    constants: list[Value]


@dataclasses.dataclass(frozen=True)
class Plan:
    """Dead nodes are always removed."""

    rules: tuple[Rule, ...] = ()
    fold_constants: bool = True
    share_nodes: bool = True
    share_weights: bool = True
    trust_dim_names: bool | frozenset[str] = False
    # Whether outputs declare the numbers that were found for their named sizes.
    sharpen_outputs: bool = False
    target: Target = CPU
    # The nodes that must stay as they are.
    keeps: Callable[[Node], bool] | None = None

    def rules_by_operator(self, opset: int) -> dict[str, list[Rule]]:
        table: dict[str, list[Rule]] = {}
        for rule in self.rules:
            for op in rule.ops if opset >= rule.since else ():
                table.setdefault(op, []).append(rule)
        return table

    @staticmethod
    def tries_on_opaque(rule: Rule, node: Node) -> bool:
        """A user's rule may repair a malformed node, and a lowering may be for an operator that ONNX lacks."""
        if rule.kind is Kind.CUSTOM:
            return not node.has_references
        return rule.kind is Kind.LOWERS and not node.is_hidden

    def accepts(self, rule: Rule, proposal: Proposal, allowance: cost.Allowance, progress: Progress) -> bool:
        """A simplification or a fusion must make progress, and add no more bytes than are allowed."""
        replacements, nodes, constants = proposal
        if self.keeps and any(map(self.keeps, cost.freed_by(replacements, replacements.values()).nodes)):
            return False
        if rule.kind is Kind.CUSTOM:
            return True
        if any(node.is_hidden or any(value in replacements for value in node.inputs) for node in nodes):
            return False
        if rule.kind is Kind.LOWERS:
            return True
        if (
            self.target.avoided
            and (brought := {node.op for node in nodes if self.target.avoids(node)})
            and brought - {old.op for old in replacements}
        ):
            return False
        count, added_bytes = len(nodes) + cost.identities_needed(replacements), cost.bytes_of(constants)
        if count == 0 and added_bytes <= cost.FREE_BYTES:
            return True
        freed = cost.freed_by(replacements, replacements.values())
        if count > len(freed.nodes) or (
            count == len(freed.nodes) and not progress.is_made(replacements, nodes, freed.nodes)
        ):
            return False
        return allowance.covers(added_bytes, freed)
