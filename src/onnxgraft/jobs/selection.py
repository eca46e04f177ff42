"""Choosing what `optimize` does, by name."""

from collections.abc import Iterable

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.rewrite import Rule
from onnxgraft.rules import RULES

# The work of the driver itself, which users choose like rules.
STEPS = {
    "inline-functions": "Calls of local functions become their bodies.",
    "fold-constants": "What does not depend on the inputs' values is computed, and an If on it is decided.",
    "share-nodes": "Equal nodes run once.",
    "share-weights": "Equal weights are stored once.",
}


def select(
    extra: Iterable[Rule], skip: Iterable[str], only: Iterable[str] | None, enable: Iterable[str]
) -> tuple[set[str], tuple[Rule, ...]]:
    """The names of the steps, and the rules. The user's own go first."""
    rules = (*extra, *RULES)
    for rule in rules:
        if not isinstance(rule, Rule):
            raise GraftError(f'{rule!r} is not a rule: decorate it with @onnxgraft.rule("OpType")')
    known = [*STEPS, *(rule.name for rule in rules)]

    def checked(names: Iterable[str]) -> set[str]:
        spelled = {name.strip().replace("_", "-") for name in ([names] if isinstance(names, str) else names)}
        for name in sorted(spelled.difference(known)):
            raise GraftError(f"there is no rule {name!r}{did_you_mean(name, known) or '; --list-rules names them'}")
        return spelled

    if only is None:
        chosen = {*STEPS, *(rule.name for rule in rules if not rule.off)}
    else:
        chosen = checked(only) | {rule.name for rule in rules[: -len(RULES)] if not rule.off}
    chosen = (chosen | checked(enable)) - checked(skip)
    return chosen.intersection(STEPS), tuple(rule for rule in rules if rule.name in chosen)
