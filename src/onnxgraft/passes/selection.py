"""Choosing what `optimize` does, by name."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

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
    off = {rule.name for rule in rules if rule.off}
    chosen = set(known) - off
    if only is not None:
        chosen = _matching(only, known, by_name_only=off) | ({rule.name for rule in rules[: -len(RULES)]} - off)
    chosen = (chosen | _matching(enable, known)) - _matching(skip, known)
    return chosen.intersection(CORE_WORK), tuple(rule for rule in rules if rule.name in chosen)


def _matching(words: Iterable[str], known: list[str], by_name_only: Collection[str] = ()) -> set[str]:
    """Each word is a name, or a pattern such as `fold-*`."""
    found: set[str] = set()
    for word in words:
        pattern = str(word).strip().replace("_", "-").lower()
        if not (names := [name for name in known if fnmatchcase(name.lower(), pattern)]):
            raise GraftError(f"there is no rule {word!r}{did_you_mean(pattern, known) or '; --list-rules names them'}")
        found.update(name for name in names if name not in by_name_only or name.lower() == pattern)
    return found
