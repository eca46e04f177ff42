"""Making a graph fit an NPU: folding what fixed sizes allow, and spelling out what it lacks."""

import dataclasses
from collections.abc import Mapping, Sequence

from onnxgraft.errors import GraftError
from onnxgraft.ir import Node, Value
from onnxgraft.lowerings import LOWERINGS
from onnxgraft.measuring.values import bytes_in, giving, typed
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.ops.effects import has_side_effects
from onnxgraft.opsets.conversion import spell_out
from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.passes.selection import CORE_WORK
from onnxgraft.precision.keeping import is_kept
from onnxgraft.precision.npu import respelling
from onnxgraft.precision.preparing import cut_weights_apart, drop_leading_ones, project_by_matmul, respell_for_codes
from onnxgraft.precision.twin import Twin
from onnxgraft.rewrite import Rule, RuleBuilder
from onnxgraft.rewrite.rule import Replacement
from onnxgraft.runtime.session import Session
from onnxgraft.targets import Npu

# Opset 21 brings codes of 16 bits. Opset 23 brings RMSNormalization, whose squares would not fit those.
_OPSET, _OPSET_OF_RMS = 21, 23
_LARGEST_FOLDED = 1 << 26


def fitted(source: Model, sizes: Mapping[str, Sequence[int]], target: Npu, skip: Sequence[str]) -> Model:
    """With its nodes in order."""
    rules = cut_weights_apart, project_by_matmul, drop_leading_ones
    options = Options(_OPSET_OF_RMS, sizes, freeze_defaults=True, rules=rules, skip=skip, keeps=is_kept)
    model = optimized(source.copy, options)
    for node in (node for node in model.graph.nodes if node.subgraphs):
        raise GraftError(f"{node} depends on the data, and an NPU has no control flow; `extract` cuts out its parts")
    twin = Twin(typed(model := _folded(model)), model)
    lacking = (new for old, new in twin.nodes.items() if _lacks(target, old) and old.op not in LOWERINGS)
    spell_out(twin.model, [node for node in lacking if node.signature and node.signature.has_definition])
    opset = _OPSET_OF_RMS if any(node.op == "RMSNormalization" for node in model.walk()) else _OPSET
    model = optimized(twin.model.copy, Options(opset, skip=[*skip, "fuse-*"], keeps=is_kept))
    respell_for_codes(model, target)
    own = *respelling.RULES, *_lowerings(target)
    return optimized(model.copy, Options(rules=own, only=[*CORE_WORK, "compose-reshapes"], keeps=is_kept)).copy()


def _folded(model: Model) -> Model:
    """The optimiser leaves what would make the file larger, or what runtimes compute differently. An NPU cannot."""
    twin, fixed = Twin(typed(model), model), set[Value]()
    for node in twin.nodes:
        is_fixed = all(x.const or x.omitted or x in fixed for x in node.inputs) and not has_side_effects(node)
        if is_fixed and not is_kept(node) and all(0 < bytes_in(x) <= _LARGEST_FOLDED for x in node.outputs):
            fixed.update(node.outputs)
    last = [x for x in twin.values if x in fixed and not all(fixed.issuperset(n.outputs) for n in x.readers)]
    if not (last := [value for value in last if not value.is_output]):
        return model
    constants = giving(model, [value.name for value in last])
    constants.graph.inputs = []
    for value, data in zip(last, Session(constants, isolated=True).run({}).values(), strict=True):
        twin.values[value].replace_with(twin.model.graph.add_constant(data, value.name))
    return twin.finished()


def _lacks(target: Npu, node: Node) -> bool:
    return not (is_kept(node) or target.takes(node, 16))


def _lowerings(target: Npu) -> list[Rule]:
    def lower(op: RuleBuilder, node: Node) -> Replacement:
        """Unless that only brings other nodes that it lacks."""
        addend = node.input(2) if node.op == "Gemm" else None
        if not _lacks(target, node) and (addend is None or respelling.is_bias(addend, node.output)):
            return None
        replacement, varying = LOWERINGS[node.op].rewrite(op, node), {x for x in node.inputs if not x.const}
        for added in op.added_nodes:
            if not varying.isdisjoint(added.inputs):
                varying.update(added.outputs)
                if _lacks(target, added) and added.op not in LOWERINGS and not traits.multiplies(added):
                    return None
        return replacement

    return [dataclasses.replace(one, rewrite=lower) for one in dict.fromkeys(LOWERINGS.values())]
