"""The inputs of a model that takes tokens, by the names that exporters give them."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.interface.inputs import required_inputs
from onnxgraft.interface.state import first_state, pairs_of_state
from onnxgraft.ir import Array, Value
from onnxgraft.ir.dim import symbol
from onnxgraft.ir.types import written
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.ops.traits import Trait

STATES, STATES_MASK = "encoder_hidden_states", "encoder_attention_mask"
_ROLES = {
    "mask": "(attention_|attn_|input_)?masks?",
    "positions": "(position|pos)_ids|positions|cache_position",
    "types": "(token_|input_)?type_ids|segment_ids",
    "branch": "use_cache_branch",
    "kept": "(num_)?logits_to_keep",
    "ids": "(input_|token_|input_word_)?ids?|(input_)?tokens",
}


def _role(value: Value) -> str | None:
    return next((role for role, name in _ROLES.items() if re.fullmatch(f"{name}(:0)?", value.name.lower())), None)


def _counts_up(value: Value) -> bool:
    return value.const is not None and np.array_equal(value.numpy().ravel(), np.arange(value.const.size))


def _named_apart(value: Value, axis: int, taken: Container[object], other: str) -> object:
    """The name of an axis, which gets the `other` if its own is taken."""
    shape = list(value.dims)
    if isinstance(name := written(shape[axis]), str) and name in taken:
        shape[axis] = symbol(name := other + "_" * (other in taken))
        value.shape = tuple(shape)
    return name


def ids_input(model: Model) -> Value | None:
    """The one of that name, or else the only matrix of integers."""
    wide = [x for x in required_inputs(model) if x.dtype and x.dtype.is_integer and x.dtype.bits > 8]
    rows = [x for x in wide if x.shape is None or x.rank in (1, 2)]
    found = [x for x in rows if _role(x) == "ids"] or [x for x in rows if not _role(x) and x.shape and x.rank == 2]
    return found[0] if len(found) == 1 else None


class TokenInputs:
    """Fills the inputs that follow from the tokens, for one text. A fixed batch gets it in each row."""

    def __init__(self, model: Model, ids: Value) -> None:
        self._model, self.ids, inputs = model, ids, required_inputs(model)
        self._roles = {x: role for x in inputs if x.dtype and (role := "ids" if x is ids else _role(x))}
        fixed = [size if isinstance(size, int) else None for size in ids.shape or ()]
        self.batch, self.length = (fixed[0] if len(fixed) == 2 else None) or 1, fixed[-1] if fixed else None
        paired = {state: output for output, state in pairs_of_state(model).items()}
        # Each with the output that continues it. A decoder that follows another does not give them all.
        self.caches = {
            x: paired.get(x.name, x.name.replace("past_key_values", "present"))
            for x in inputs
            if x not in self._roles and (x.name in paired or x.name.startswith("past"))
        }
        self.positions = [x for x, role in self._roles.items() if role == "positions"]
        self.masks = [x for x, role in self._roles.items() if role == "mask"]
        self.others = [x.name for x in inputs if x not in self._roles and x not in self.caches]

    def filled(
        self, ids: Sequence[int], past: int = 0, mask: Sequence[int] | None = None, types: Sequence[int] | None = None
    ) -> dict[str, Array]:
        """All but the caches, which hold `past` tokens."""
        heard = np.r_[np.ones(past, int), np.ones(len(ids), int) if mask is None else mask]
        # Padding on the left takes no places.
        positions = (np.arange(len(heard)) - heard.argmax()).clip(0)[past:]
        rows = {"ids": ids, "mask": heard, "positions": positions, "types": types or np.zeros(len(ids), int)}

        def fitted(value: Value, role: str) -> Array:
            assert value.dtype
            if role in ("branch", "kept"):
                return np.full([1] * len(value.shape or ()), role == "branch" and past > 0, value.dtype.numpy)
            row = np.array(rows[role], np.int64 if role == "ids" else value.dtype.numpy)
            return row if value.shape is not None and value.rank == 1 else np.tile(row, (self.batch, 1))

        return {value.name: fitted(value, role) for value, role in self._roles.items()}

    def are_read(self, inputs: Mapping[str, Any]) -> Array:
        """For each of the tokens in these inputs, whether it is no padding."""
        ids = inputs[self.ids.name]
        mask = inputs[self.masks[0].name] if self.masks else np.ones_like(ids)
        return np.asarray(np.broadcast_to(mask[:, -ids.shape[1] :] != 0, ids.shape))

    def empty_caches(self) -> dict[str, Array]:
        found = {}
        for value in self.caches:
            if (empty := first_state(value, self.batch)) is None:
                raise GraftError(f"the cache {value.name!r} is {value.known}, which does not say how it starts")
            found[value.name] = empty
        return found

    def name_lengths_apart(self) -> None:
        """We and ONNX Runtime take equal names for equal sizes.

        People call the new tokens, the past ones and their sum all "sequence".
        """
        values = {value.name: value for value in (*self._model.graph.inputs, *self._model.graph.outputs)}
        firsts = {cache: first_state(cache) for cache in self.caches}
        growing = {cache: x.shape.index(0) for cache, x in firsts.items() if x is not None and not x.size}
        lengths = {
            "sequence_length": [*((x.name, -1) for x in (self.ids, *self.positions)), ("logits", 1)],
            "past_sequence_length": [(cache.name, axis) for cache, axis in growing.items()],
            "total_sequence_length": [
                *((mask.name, -1) for mask in self.masks),
                *((self.caches[cache], axis) for cache, axis in growing.items()),
            ],
        }
        taken = set[object]((self.ids.declared.written_shape or ())[:-1])
        for usual, places in lengths.items():
            sizes = ((values[name], axis) for name, axis in places if len(values[name].shape or ()) > max(axis, 0))
            taken |= {_named_apart(value, axis, taken, usual) for value, axis in sizes}

    def positions_in_table(self) -> int | None:
        """The rows of the table in which the model looks positions up, if it plainly has one."""
        sizes = []
        for node in self._model.graph.walk():
            if node.op == "Gather" and node.inputs[0].const and len(shape := node.inputs[0].const.shape) == 2:
                sources = list(traits.upstream(node.inputs[1:], Trait.PICKED))
                is_counted = any(x.op == "Range" or self._roles.get(x) == "positions" for x in sources)
                is_stored = _counts_up(sources[-1]) and any(x.op == "Slice" for x in sources)
                sizes += [shape[0]] if (is_counted or is_stored) and not node["axis"] else []
        return max(sizes, default=None)
