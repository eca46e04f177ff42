"""The built-in rewrites, one file per family. docs/architecture.md has the laws that they obey."""

from onnxgraft.rewrite import Rule
from onnxgraft.rules import idle

_FAMILIES = (idle,)

RULES = tuple(item for family in _FAMILIES for item in vars(family).values() if isinstance(item, Rule))
