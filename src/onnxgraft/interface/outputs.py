"""What an output stands for, by how it is computed and by what it is called."""

import re
from typing import NamedTuple

import numpy as np

from onnxgraft.interface.sound import Sound
from onnxgraft.ir import Array, DType, Node, Value
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.ops.traits import Trait

# Less is not one frame of a spectrum. An embedding may be as long, but its size is fixed.
_LEAST_SAMPLES, _WIDEST_VECTOR, _LOUDEST = 1024, 4096, 4
_LEAST_VOCABULARY = 256


def computed_by(value: Value) -> Node | None:
    """The last node that does more than to change the element type."""
    while value.op in ("Identity", "Cast"):
        value = value.operands[0]
    return value.producer


def probability_axis(value: Value) -> int | None:
    """The axis along which it sums to 1."""
    node = computed_by(value)
    return int(node["axis"]) if node and node.op == "Softmax" and not node.is_opaque else None


def logit_axis(value: Value, model: Model, example: Array) -> int | None:
    """The axis along which a softmax makes probabilities of it."""
    if (node := computed_by(value)) and node.op == "LogSoftmax" and not node.is_opaque:
        # Before opset 13 it spans all axes from that one on.
        return int(node["axis"]) if node.version >= 13 or node["axis"] in (-1, example.ndim - 1) else None
    if "logit" in value.name.lower() and example.ndim > 0:
        return class_axis(example)
    return -1 if example.ndim > 2 and is_of_words(value, model, example) else None


def is_of_words(value: Value, model: Model, example: Array) -> bool:
    """Whether it has a score for each token of a table in which the input is looked up."""
    tables = (node.inputs[0] for node in model.graph.walk() if node.op == "Gather" and not node.inputs[-1].const)
    sizes = {table.dims[0] for table in tables if len(table.shape or ()) == 2 and table.dims[0] != table.dims[1]}
    return example.ndim > 1 and example.shape[-1] in sizes and example.shape[-1] >= _LEAST_VOCABULARY


def class_axis(scores: Array) -> int:
    """Scores for each pixel have their classes second."""
    return 1 if scores.ndim == 4 else -1


def is_sound(value: Value, model: Model, example: Array) -> bool:
    """It must look like a waveform, and be named or made like one."""
    if example.ndim == 0 or example.shape[-1] < _LEAST_SAMPLES or max(example.shape[1:-1], default=1) > 2:
        return False
    loudest = 2**15 + 1 if example.dtype == np.int16 else _LOUDEST
    if not -loudest < example.min(initial=0) < 0 < example.max(initial=0) < loudest:
        return False
    is_open = not isinstance((value.shape or (None,))[-1], int)
    if re.search("emb|feat|hidden|vector", name := value.name.lower()) or not (
        is_open or example.shape[-1] > _WIDEST_VECTOR
    ):
        return False
    makers = (x.node for x in traits.reached([value], lambda x: x.producer.reads if x.producer else ()) if x.producer)
    is_synthesized = any(node.op in ("ConvTranspose", "DFT") for node in makers)
    is_filtered = is_open and Sound.of(model) is not None
    return bool(re.search("audio|wav|sound|speech|pcm", name)) or is_synthesized or is_filtered


def is_rounded_number(value: Value) -> bool:
    """Whether it is floats that were cast to integers, as pixels and 16-bit sound are."""
    casts = (x.node for x in traits.upstream([value], Trait.PICKED) if x.op == "Cast")
    floats = [node.inputs[0] for node in casts if _is_float(node.inputs[0])]
    return value.dtype not in (DType.BOOL, DType.STRING) and any(x.op != "Cast" for x in floats)


class Origin(NamedTuple):
    """How an output comes from choices, such as ArgMax, NonMaxSuppression or a threshold."""

    # The floats that are chosen by, or from.
    floats: list[Value]
    # The results of the choices that say which elements are taken. Other ones give other elements altogether.
    selections: list[Value]


def choice_behind(output: Value) -> Origin | None:
    found, has_choice, seen = Origin([], []), False, set[Value]()
    pending = [(output, False)]
    for value, selects in pending:
        if value in seen or value.const or value.omitted:
            continue
        seen.add(value)
        node, is_float = value.producer, _is_float(value)
        if node and (chosen_by := list(filter(_is_float, traits.operands(node, Trait.RANKED, Trait.STEP)))):
            has_choice = True
            found.floats.extend(x for x in chosen_by if x.producer and not x.const)
            found.selections.extend([value] * selects)
        elif node and traits.has(node, Trait.PICKED):
            pending += [(node.inputs[0], selects), *((index, True) for index in node.inputs[1:])]
        elif (
            node
            and (carried := traits.operands(node, Trait.MOVED, Trait.ELEMENTWISE, Trait.STEP))
            and (not is_float or traits.has(node, Trait.MOVED) or sum(not x.const for x in carried) == 1)
            and not traits.has(node, Trait.BOUNDED)
        ):
            pending += [(x, selects) for x in carried]
        elif node and is_float:
            found.floats.append(value)
    return Origin([x for x in dict.fromkeys(found.floats) if x is not output], found.selections) if has_choice else None


def _is_float(value: Value) -> bool:
    return value.dtype is not None and value.dtype.is_float and not value.const
