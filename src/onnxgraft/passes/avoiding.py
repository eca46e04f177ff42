"""Doing without some operators."""

import dataclasses
from collections.abc import Iterable

from onnx import defs

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.ir import Impossible, Node, Unknown
from onnxgraft.ir.signature import find_signature
from onnxgraft.lowerings import LOWERINGS
from onnxgraft.lowerings.lowering import Declined, NeedsOpset, require
from onnxgraft.model import Model
from onnxgraft.ops.private import PRIVATE
from onnxgraft.opsets.conversion import spell_out
from onnxgraft.opsets.ir_versions import oldest_ir_version
from onnxgraft.rewrite import Rule, RuleBuilder
from onnxgraft.rewrite.record import Record
from onnxgraft.rewrite.rule import Replacement
from onnxgraft.targets import Target
from onnxgraft.targets.legality import is_allowed, with_types
from onnxgraft.targets.target import MICROSOFT

_MOST_NAMED = 10
# Definitions that take more than the oldest opsets have: Where, or a Max that broadcasts.
_OLDEST_FOR = {"Elu": 9, "Selu": 9, "HardSigmoid": 8}
# The names of the steps that `avoid` takes, beside those of the lowerings.
_BY_DEFINITION, _RAISE_OPSET = "lower-by-definition", "raise-opset"
STEPS = frozenset({_BY_DEFINITION, _RAISE_OPSET, *(rule.name for rule in LOWERINGS.values())})


def _defining_opset(node: Node) -> int | None:
    """The first opset, from the node's own on, in which ONNX defines its operator by a function."""
    if node.is_opaque or node.domain or node.signature is None:
        return None
    opsets = range(max(node.signature.since, _OLDEST_FOR.get(node.op, 0)), defs.onnx_opset_version() + 1)
    return next((n for n in opsets if (found := find_signature("", node.op, n)) and found.has_definition), None)


class Avoidance:
    """The operators and domains to do without, the rules that lower them, and why those have declined."""

    def __init__(self, names: Iterable[str], model: Model, target: Target) -> None:
        known = [schema.name for schema in defs.get_all_schemas() if not schema.domain]
        known += [
            *PRIVATE,
            MICROSOFT,
            *(name for node in model.walk() for name in (node.op_type, node.op, node.domain) if name),
        ]
        spelled = {name.lower(): name for name in known}
        for name in (names := list(names)):
            if name.lower() not in spelled:
                raise GraftError(f"there is no operator or domain {name!r} to avoid{did_you_mean(name, set(known))}")
        self.target = dataclasses.replace(target, avoided=frozenset(spelled[name.lower()] for name in names))
        self._reasons: dict[Node, Exception] = {}

    @property
    def rules(self) -> tuple[Rule, ...]:
        return tuple(dataclasses.replace(rule, rewrite=self._lower) for rule in dict.fromkeys(LOWERINGS.values()))

    def _lower(self, op: RuleBuilder, node: Node) -> Replacement:
        if not self.target.avoids(node):
            return None
        try:
            replacement = LOWERINGS[node.op].rewrite(op, node)
            self._require_kernels(node, op.added_nodes)
        except (Unknown, Impossible, GraftError) as error:  # the builder raises the last for what an opset lacks
            self._reasons[node] = error
            return None
        return replacement

    def _require_kernels(self, node: Node, built: list[Node]) -> None:
        """For those that will run: what is avoided is lowered in its turn, and what is constant is folded."""
        varying = {value for value in node.inputs if not value.const}
        for added in built if self.target.runs(node) else ():
            if not varying.isdisjoint(added.inputs):
                varying.update(added.outputs)
                is_sound = self.target.avoids(added) or (is_allowed(added) and self.target.runs(added))
                require(is_sound, f"that takes {with_types(added)}, which {self.target.name} lacks")

    def left(self, model: Model) -> list[Node]:
        return list(filter(self.target.avoids, model.walk()))

    def spell_out_the_rest(self, model: Model, record: Record) -> bool:
        """By ONNX's own definitions, where we have no lowering. Returns whether it has changed anything."""
        chosen = []
        for node in self.left(model):
            if node.op in LOWERINGS or record.is_full or not (opset := _defining_opset(node)):
                continue
            if opset > model.opsets[""]:
                self._reasons[node] = NeedsOpset(opset)
            else:
                record.note(_BY_DEFINITION, node, {})
                chosen.append(node)
        failures = spell_out(model, chosen)
        self._reasons |= {node: Declined(str(error)) for node, error in failures.items()}
        return len(failures) < len(chosen)

    def choose_opset(self, model: Model, record: Record) -> int | None:
        """The newer opset that the nodes which are left need, if any."""
        needs = {n: why.opset for n in self.left(model) if isinstance(why := self._reasons.get(n), NeedsOpset)}
        if not needs or record.is_full:
            return None
        neediest = max(needs, key=needs.__getitem__)
        record.note(_RAISE_OPSET, neediest, {})
        return needs[neediest]

    def finish(self, model: Model) -> None:
        """Refuses a model that still has such nodes."""
        if left := self.left(model):
            lines = [f"{node}: {self._explain(node)}" for node in left[:_MOST_NAMED]]
            more = [f"and {len(left) - _MOST_NAMED:,} more"] * (len(left) > _MOST_NAMED)
            raise GraftError(f"{len(left):,} node{'s' * (len(left) > 1)} cannot be avoided. {'; '.join(lines + more)}")
        model.ir_version = max(model.ir_version, oldest_ir_version(model))
        for root in model.roots():
            for domain in self.target.avoided.intersection(root.opsets):
                del root.opsets[domain]

    def _explain(self, node: Node) -> str:
        match self._reasons.get(node):
            case None:
                return node.defect or "we cannot spell it out in other operators"
            case NeedsOpset() as reason:
                return f"{reason}, so give --opset {reason.opset}"
            case Declined() as reason:
                return str(reason)
            case GraftError() as reason:
                return f"{reason}; a newer --opset may help"
            case reason:
                return f"{reason}; fixing the sizes with --input-shape may help"
