"""Names for blocks and their parameters. They are only labels: no block is found by a name."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from onnxgraft.ir import Graph, Node, Value

_MOST_WORDS = 3
_DEEPEST_SCOPE = 32
_FEW_ELEMENTS = 8
_SMALL_BLOCK = 16
_AGREEMENT = 3 / 4
# Operators that say little about what a block is for.
_PLUMBING = frozenset("Cast Concat Constant Gather Identity Reshape Shape Slice Squeeze Transpose Unsqueeze".split())
_ACTIVATIONS = frozenset("Erf Gelu LeakyRelu Relu Sigmoid Tanh".split())


class _Census:
    """How many of a model's paths lie in each scope, such as `/encoder/layer.0`."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._sizes = self._count(paths)

    @staticmethod
    def _count(paths: Iterable[str]) -> Counter[tuple[str, ...]]:
        split = (tuple(path.replace("/", ".").split(".", _DEEPEST_SCOPE)) for path in paths)
        return Counter(words[:end] for words in split for end in range(1, len(words)))

    def _name(self, paths: Sequence[str]) -> str:
        """The scope that is most nearly these paths, less its number; nothing if none comes close."""
        counts = self._count(paths if len(paths) > 1 else ())
        likeness = {scope: both / (len(paths) + max(self._sizes[scope] - both, 0)) for scope, both in counts.items()}
        best = max(reversed(likeness), key=likeness.__getitem__, default=())
        return next(filter(None, map(_stem, reversed(best))), "") if likeness.get(best, 0) >= _AGREEMENT else ""

    def agreed_name(self, instances: Sequence[Sequence[str]]) -> str:
        [(name, votes)] = Counter(map(self._name, instances)).most_common(1)
        return name if votes >= len(instances) * _AGREEMENT else ""


def _stem(word: str) -> str:
    stem = re.sub(r"\W+", "_", word[:40], flags=re.ASCII).rstrip("0123456789_").lstrip("_")
    return stem if stem.isidentifier() else ""


class Scopes:
    """Names a block after the scope of its nodes, or of its weights, or else after its operators."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self._places = {node: place for graph in graphs for place, node in enumerate(graph.sorted_nodes())}
        self._nodes = _Census(_node_paths(self._places))
        self._weights = _Census(_weight_paths(self._places))
        # The nodes that each call stands for, at any depth.
        self.members: dict[Node, list[Node]] = {}

    def stand_for(self, call: Node, nodes: list[Node]) -> None:
        self.members[call] = self._leaves(nodes)

    def _leaves(self, nodes: list[Node]) -> list[Node]:
        return [leaf for node in nodes for leaf in self.members.get(node, [node])]

    def name(self, instances: Sequence[list[Node]]) -> tuple[str, list[str]]:
        """The name of a block, and what all node names of each instance start with."""
        paths = [_node_paths(self._leaves(nodes)) for nodes in instances]
        first = sorted(self._leaves(instances[0]), key=self._places.__getitem__)
        if scope := self._nodes.agreed_name(paths):
            # What a small block has besides its scope is named too, as in `Add_LayerNorm`.
            words = [node.op_type if "/" in node.name and scope not in node.name else scope for node in first]
            name = (len(words) <= _SMALL_BLOCK and _joined([word for word in words if word not in _PLUMBING])) or scope
        else:
            name = self._weights.agreed_name([_weight_paths(nodes) for nodes in instances]) or _by_operators(first)
        if name == "block":
            name = _by_purpose(first) or name
        return name, [start[: start.rfind("/") + 1] for start in map(os.path.commonprefix, paths)]


def _node_paths(nodes: Iterable[Node]) -> list[str]:
    return [node.name for node in nodes if "/" in node.name and node.op_type != "Constant"]


def _weight_paths(nodes: Iterable[Node]) -> list[str]:
    """Shared weights are left out: they bear the name of just one of their readers."""
    weights = (value for node in nodes for value in node.inputs if value.const and value.has_one_reader)
    return [value.name for value in weights if "." in value.name and "/" not in value.name]


def _by_operators(nodes: list[Node]) -> str:
    operators = [node.op_type for node in nodes if node.op_type != "Constant"]
    name = _joined(operators) or _by_purpose(nodes) or _joined([op for op in operators if op not in _PLUMBING])
    return f"{name}_block" if name in operators else name or "block"


def _by_purpose(nodes: list[Node]) -> str:
    """What the operators are known for together, if anything."""
    counts = Counter(node.op_type for node in nodes)
    products, is_active = counts["MatMul"] + counts["Gemm"], not _ACTIVATIONS.isdisjoint(counts)
    if any(op.endswith("Attention") for op in counts) or (counts["Softmax"] and products > 1):
        return "layer" if is_active else "attention"
    if counts["Conv"] or counts["ConvTranspose"]:
        return "convolutions" if counts["Conv"] + counts["ConvTranspose"] > 1 else "convolution"
    if products:
        return "feed_forward" if is_active and products > 1 else "projection"
    return (
        "norm"
        if any(op.endswith("Normalization") for op in counts) or (counts["ReduceMean"] and counts["Sqrt"])
        else ""
    )


def _joined(words: list[str]) -> str:
    distinct = dict.fromkeys(words)
    return _stem("_".join(distinct)) if len(distinct) <= _MOST_WORDS else ""


def parameter_name(passed: Sequence[Value], reader: Node, index: int) -> str:
    """For a weight, the last words that all its names share (`query.bias`), or else what its operator calls it."""
    first = passed[0]
    if not (first.const or first.default) or len(passed) == 1:
        return first.name if len(set(passed)) == 1 else "x"
    role = next((name for name, i in reader.signature.inputs.items() if i == index), "") if reader.signature else ""
    letter = "c" if first.const and first.const.size <= _FEW_ELEMENTS else "w"
    columns = zip(*(value.name.split(".")[:-3:-1] for value in passed), strict=False)
    shared = itertools.takewhile(
        lambda words: len(set(words)) == 1 and re.fullmatch(r"[A-Za-z_][\w/]{0,23}", words[0]), columns
    )
    return ".".join(words[0] for words in list(shared)[::-1]) or (role if len(role) > 1 else letter)
