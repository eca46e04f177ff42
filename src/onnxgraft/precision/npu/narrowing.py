"""The ways to put a model on an NPU: 8 or 16 bits for each value, and one product or two for each weight."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Node
from onnxgraft.measuring.values import bytes_in, typed
from onnxgraft.measuring.workload import multiply_adds
from onnxgraft.model import Model
from onnxgraft.ops import Builder, traits
from onnxgraft.ops.traits import Kind, Trait
from onnxgraft.precision.calibrating import histograms
from onnxgraft.precision.fit import Setting
from onnxgraft.precision.half_limits import fits_half, needing_float
from onnxgraft.precision.keeping import unmarked
from onnxgraft.precision.layers import Left
from onnxgraft.precision.levels import of_unknown_level
from onnxgraft.precision.npu.balancing import balance
from onnxgraft.precision.npu.grid import Grid
from onnxgraft.precision.npu.layout import Group, Layout, data_of, has_fixed_sizes, is_mover
from onnxgraft.precision.npu.weights import Weights, use_of
from onnxgraft.precision.npu.writing import Plan, Writer, constant, rounded
from onnxgraft.precision.observing import Observations, observe
from onnxgraft.precision.sampling import Trial
from onnxgraft.precision.search import AS_IT_WAS, Choice, Ladder, Rung, Search
from onnxgraft.precision.twin import Twin
from onnxgraft.targets import NPU, Npu
from onnxgraft.targets.npu.operators import FLOATS

NARROW, WIDE, DOUBLED = NPU.forms["int8"]
_SINGLE = "8-bit weights"
# The time of a multiply-add, and how many of them an element of a value counts as.
_TIMES, _ELEMENT = {NARROW: 1 / 2, _SINGLE: 1 / 2, WIDE: 1, DOUBLED: 2, AS_IT_WAS: 4}, 8
_NOISE_OF_16_BITS = 1e-4
# Where some nodes must stay in float, so many do that the others have room to be narrower.
_SHARE_OF_THE_FINEST = 0.7
_ROWS_FOR_FEEDBACK = 4096
# Below it, the rounding of float16 would count.
_LEAST_BUDGET_FOR_HALF = 0.003


class Floating(NamedTuple):
    """A node that is not on integers."""

    name: str
    # If not, the NPU runs it in float16.
    is_on_cpu: bool
    reason: str


class Placement(NamedTuple):
    """What runs how."""

    # How many products have each form.
    forms: Counter[str]
    # The share of the multiply-adds that has 8-bit activations.
    narrow_share: float
    floating: Sequence[Floating]


def _name_of(node: Node) -> str:
    """One that had no name has only the mark of `--keep`, perhaps with a number."""
    name = unmarked(node.name)
    return name if name.strip("_0123456789") else unmarked(node.output.name)


def _unfit_for_half(known: Model, layout: Layout, target: Npu) -> set[Node]:
    """An NPU computes floats in float16, which the error that we measure does not show. These need the CPU for it."""
    ranges = {x: layout.ranges.extremes(x) for node in layout.nodes for x in Layout.ends(node)}
    delicate = needing_float(known, ranges)

    def is_fit(node: Node) -> bool:
        holds = all(fits_half(ranges[x]) for x in Layout.ends(node))
        is_exact = is_mover(node) or not Layout.ends(node)
        return has_fixed_sizes(node) and target.takes(node, FLOATS) and holds and (is_exact or node not in delicate)

    return {node for node in layout.nodes if not is_fit(node)}


class NpuNarrowing:
    worth_of_time, is_cheap_to_probe, most_probed_feeds = 2.0, False, 6

    def __init__(self, base: Model, target: Npu, trial: Trial, budget: float, say: Callable[[str], None]) -> None:
        """The `budget` decides which nodes stay in float."""
        reference, fitting = trial.reference, trial.fitting

        def observed(known: Model, plain: Model, rows: int) -> Observations:
            uses = filter(None, map(use_of, known.graph.nodes))
            rowwise = [use for use in uses if use.kind is not Kind.OTHER]
            return observe(Twin(known, plain), reference, fitting, rowwise, rows)

        twin = Twin(known := typed(base), base)
        balance(twin, observed(known, base, 0).channels)
        self._base = base = twin.finished()
        self._typed, self._target = typed(base), target
        self._layout = layout = Layout(
            self._typed.graph.nodes,
            target,
            lambda values: histograms(self._typed, base, values, reference),
            of_unknown_level(self._typed, reference),
        )
        setting = Setting(target, observed(self._typed, base, _ROWS_FOR_FEEDBACK), (), {})
        self._weights = Weights.all_of((node for node in layout.nodes if node not in layout.floating), setting)
        self._unfit_for_half = _unfit_for_half(self._typed, layout, target)
        self.left: list[Left] = []
        self._whole = [*map(self._ladder_of_group, layout.groups), *map(self._ladder_of_weights, self._weights)]
        self.ladders = self._whole
        self._settle_floats(trial, budget, say)

    def _settle_floats(self, trial: Trial, budget: float, say: Callable[[str], None]) -> None:
        """What must stay in float shows only with all the rest at its finest, so that is a search of its own."""
        if budget < _LEAST_BUDGET_FOR_HALF:
            self._unfit_for_half.update(filter(Layout.ends, self._layout.nodes))
        self.ladders = [ladder._replace(rungs=ladder.rungs[-2:]) for ladder in self._whole]
        finest = Search(self, trial.reference, trial.unseen, say)
        is_enough = finest.bound(choice := (0,) * len(self.ladders)) <= budget
        choice = choice if is_enough else finest.cheapest(budget * _SHARE_OF_THE_FINEST)
        self.ladders = [
            ladder._replace(rungs=ladder.rungs[-1:] if stays else ladder.rungs[:-1])
            for ladder, stays in zip(self._whole, choice, strict=True)
        ]

    def _ladder_of_group(self, group: Group) -> Ladder:
        """A product's time is shared among its input, its result and its weights."""
        work = sum(map(multiply_adds, group.nodes)) / 3 + _ELEMENT * bytes_in(group.values[0]) / 4
        size = sum(bytes_in(x) / 4 for node in group.movers for x in data_of(node) if x.const)
        rungs = [
            Rung(form, work * _TIMES[form], size * width, noise)
            for form, width, noise in ((NARROW, 1, 1), (WIDE, 2, _NOISE_OF_16_BITS), (AS_IT_WAS, 4, 0))
        ]
        return Ladder(group.values[0].name, rungs[self._needs_16_bits(group) :], has_weights=False)

    def _needs_16_bits(self, group: Group) -> bool:
        """The feed shows what a last bit does near a pole, a step or a rare peak only by chance."""
        ranges = self._layout.ranges
        delicate = {x for node in group.nodes for x in traits.operands(node, Trait.POLE, Trait.STEP, Trait.PHASE)}
        is_delicate = any(
            x in delicate or x in ranges.before_rare_peaks or x in ranges.of_unknown_level for x in group.values
        )
        return is_delicate or not all(self._target.takes(x, 8) for x in group.movers)

    def _ladder_of_weights(self, weights: Weights) -> Ladder:
        work = sum(multiply_adds(node) / 3 + _ELEMENT * bytes_in(node.output) / 4 for node in weights.nodes)
        rungs = [
            Rung(form, work * _TIMES[form], bytes_in(weights.value) / 4 * width, noise)
            for form, width, noise in ((_SINGLE, 1, 1), (DOUBLED, 2, _NOISE_OF_16_BITS), (AS_IT_WAS, 4, 0))
        ]
        return Ladder(weights.name, rungs, has_weights=False)

    def _plan(self, choice: Choice) -> Plan:
        """A node has 16 bits if any of its values needs them."""
        forms = [ladder.rungs[rung].form for ladder, rung in zip(self.ladders, choice, strict=True)]
        layout, groups = self._layout, dict(zip(self._layout.groups, forms, strict=False))
        weights = dict(zip(self._weights, forms[len(groups) :], strict=True))
        bits = {node: 8 if self._target.takes(node, 8) else 16 for node in layout.nodes if node not in layout.floating}
        doubled = {node for one, form in weights.items() if form == DOUBLED for node in one.nodes}
        for group in (group for group, form in groups.items() if form == WIDE):
            doubled.update(node for node in group.nodes if node.op == "MatMul" and node.inputs[1] in group.values)
            bits.update(dict.fromkeys([*group.nodes, *group.movers], 16))
        bits.update(dict.fromkeys(doubled, 16))
        for group, ladder in zip(groups, self.ladders, strict=False):
            if not ladder.rungs[0].size and all(bits[node] == 16 for node in group.nodes):
                bits.update(dict.fromkeys(group.movers, 16))
        given_up = {node for group, form in groups.items() if form == AS_IT_WAS for node in group.nodes + group.movers}
        given_up.update(node for one, form in weights.items() if form == AS_IT_WAS for node in one.nodes)
        bits = {node: width for node, width in bits.items() if node not in given_up}
        return Plan(bits, doubled, self._unfit_for_half.difference(bits))

    def built(self, choice: Choice) -> Model:
        twin = Twin(self._typed, self._base)
        Writer(twin, self._layout, self._weights, self._plan(choice)).write()
        return twin.finished()

    def as_it_computes(self, built: Model) -> Model:
        return built

    def switched(self) -> Model:
        twin, groups = Twin(self._typed, self._base), self._layout.groups
        op, now = Builder(twin.model.graph), dict(twin.values)
        for number, weights in enumerate(self._weights, len(groups)):
            if self.ladders[number].rungs[0].form != _SINGLE:
                continue
            codes = weights.rounded(has_narrow_input=False)
            decoded = op.constant(codes.decoded())
            for node, copy in ((node, twin.nodes[node]) for node in weights.nodes):
                bias = weights.bias(node, codes)
                rough = op.like(copy, copy.inputs[0], decoded, *([] if bias is None else [op.constant(bias)])).output
                now[node.output] = twin.switch(number, copy.output, rough)
        for number, group in enumerate(groups):
            bits = 8 if self.ladders[number].rungs[0].form == NARROW else 16
            for node in (node for node in group.nodes if not set(node.outputs).isdisjoint(group.values)):
                for value in (value for value in data_of(node) if value.const and value.const.size > 1):
                    twin.nodes[node].replace_input(now[value], own := op.Identity(now[value]))
                    grid = Grid.holding(self._layout.ranges.span(value, bits), bits)
                    twin.switch(number, own, constant(op, value, grid))
            for value in group.values:
                if value.producer not in group.movers or not set(group.values).issuperset(data_of(value.node)):
                    rough = rounded(op, now[value], Grid.holding(group.spans[bits], bits))
                    rough.operands[0].node.replace_input(twin.switch(number, now[value], rough), now[value])
        return twin.finished()

    def placement(self, choice: Choice) -> Placement:
        (bits, doubled, on_cpu), nodes, reasons = self._plan(choice), self._layout.nodes, self._layout.floating
        products = [node for node in nodes if traits.multiplies(node)]
        forms = Counter(
            AS_IT_WAS if node not in bits else DOUBLED if node in doubled else NARROW if bits[node] == 8 else WIDE
            for node in products
        )
        narrow = sum(multiply_adds(node) for node in products if bits.get(node) == 8)
        floating = [
            Floating(_name_of(node), node in on_cpu, reasons.get(node, "the budget needs it"))
            for node in nodes
            if node in on_cpu or (node not in bits and Layout.ends(node))
        ]
        return Placement(forms, narrow / (sum(map(multiply_adds, products)) or np.inf), floating)
