"""Choosing what `optimize` does, by name."""

from collections.abc import Iterable

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.rewrite import Rule
from onnxgraft.rewrite.plan import FOLD_CONSTANTS, SHARE_NODES, SHARE_WEIGHTS
from onnxgraft.rules import RULES

INLINE_FUNCTIONS = "inline-functions"
# What `optimize` does besides applying rules. Users choose it by name in the same way.
CORE_WORK = {
    INLINE_FUNCTIONS: "Calls of local functions become their bodies.",
    FOLD_CONSTANTS: "What does not depend on the inputs' values is computed, and an If on it is decided.",
    SHARE_NODES: "Equal nodes run once.",
    SHARE_WEIGHTS: "Equal weights are stored once.",
}


def select(
    extra: Iterable[Rule], skip: Iterable[str], only: Iterable[str] | None, enable: Iterable[str]
) -> tuple[set[str], tuple[Rule, ...]]:
    """The names of the chosen core work, and the rules. The user's own go first."""
    rules = (*extra, *RULES)
    for rule in rules:
        if not isinstance(rule, Rule):
            raise GraftError(f'{rule!r} is not a rule: decorate it with @onnxgraft.rule("OpType")')
    known = [*CORE_WORK, *(rule.name for rule in rules)]

    def checked(names: Iterable[str]) -> set[str]:
        spelled = {name.strip().replace("_", "-") for name in ([names] if isinstance(names, str) else names)}
        for name in sorted(spelled.difference(known)):
            raise GraftError(f"there is no rule {name!r}{did_you_mean(name, known) or '; --list-rules names them'}")
        return spelled

    if only is None:
        chosen = {*CORE_WORK, *(rule.name for rule in rules if not rule.off)}
    else:
        chosen = checked(only) | {rule.name for rule in rules[: -len(RULES)] if not rule.off}
    chosen = (chosen | checked(enable)) - checked(skip)
    return chosen.intersection(CORE_WORK), tuple(rule for rule in rules if rule.name in chosen)
