"""The built-in rewrites, one file per family. docs/architecture.md has the laws that they obey."""

from onnxgraft.rewrite import Rule
from onnxgraft.rules import (
    activations,
    arithmetic,
    attention,
    broadcasts,
    casts,
    convolution,
    defaults,
    idle,
    joins,
    normalization,
    products,
    quantized,
    reshapes,
    rotary,
    shapes,
    slices,
    transposes,
)

# Where several rules match a node, the first wins. Fusions go before what would take their patterns apart.
_FAMILIES = (
    idle,
    shapes,
    casts,
    defaults,
    quantized,
    reshapes,
    transposes,
    slices,
    joins,
    broadcasts,
    activations,
    normalization,
    rotary,
    attention,
    convolution,
    products,
    arithmetic,
)

RULES = tuple(item for family in _FAMILIES for item in vars(family).values() if isinstance(item, Rule))
# The names of those that make floats round differently.
REGROUPING = frozenset(rule.name for rule in RULES if not rule.exact)
