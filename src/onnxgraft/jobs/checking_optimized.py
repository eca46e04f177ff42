"""Checking an optimised model against its original, and finding the rewrite that is to blame if they differ."""

import bisect
import warnings
from collections.abc import Callable, Sequence

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.feed import Feed
from onnxgraft.measuring.comparison import Judge
from onnxgraft.measuring.reference import Reference
from onnxgraft.measuring.reference import Terms as Terms
from onnxgraft.model import Model
from onnxgraft.passes import avoiding
from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.rewrite.record import Record, Step
from onnxgraft.rules import REGROUPING


def require_same(
    fresh: Callable[[], Model], result: Model, options: Options, terms: Terms, feeds: Sequence[Feed] = ()
) -> None:
    """`result` is what `optimized(fresh, options)` gave. `feeds` are those of `terms`, if they are already made."""
    judge = Judge(Reference(fresh(), result, ("the original", "the result"), terms, feeds=feeds))
    if fault := _fault(judge, result):
        with warnings.catch_warnings(action="ignore", category=GraftWarning):  # the first run has given them
            raise GraftError(f"the check failed: {fault}. {_Search(fresh, options, judge).blame()}")


def _fault(judge: Judge, result: Model) -> str:
    try:
        outputs = judge.compare(result).outputs
    except GraftError as error:
        return str(error)
    return next((f"the output {output.name!r} differs: {output.detail}" for output in outputs if not output.ok), "")


class _Search:
    def __init__(self, fresh: Callable[[], Model], options: Options, judge: Judge) -> None:
        self._fresh, self._options, self._judge = fresh, options, judge

    def blame(self) -> str:
        _, steps = self._run(self._options)
        count = bisect.bisect_left(range(len(steps)), True, key=self._fails_after)
        if count == 0:
            return "No rule is to blame: it fails before any is applied, after inlining functions or changing the opset"
        name, place = steps[count - 1]
        if name in avoiding.STEPS:
            return (
                f"The first step that makes it fail is {name!r} at {place}, which --avoid asks for. Leave that "
                "operator out of --avoid or, if the difference is rounding, allow more with --atol and --rtol"
            )
        if name in REGROUPING and (skipped := self._regrouping_rules(steps)):
            return (
                f"Only rules that regroup floats are to blame, the first being {name!r} at {place}: the model "
                "magnifies rounding. Allow more with --atol and --rtol, or leave them out with "
                f"--skip {','.join(skipped)}"
            )
        return f"The first rewrite that makes it fail is {name!r} at {place}; leave it out with --skip {name}"

    def _fails_after(self, count: int) -> bool:
        return bool(_fault(self._judge, optimized(self._fresh, self._options, Record(limit=count))))

    def _run(self, options: Options) -> tuple[Model, list[tuple[str, str]]]:
        """The result, and the name and the place of each step."""
        steps: list[tuple[str, str]] = []

        def note(step: Step) -> None:
            steps.append((step.name, str(step.subject)))

        return optimized(self._fresh, options, Record(note)), steps

    def _regrouping_rules(self, steps: list[tuple[str, str]]) -> list[str]:
        """Those to skip so that none applies, if the check then passes. Skipping one can give work to another."""
        skipped: set[str] = set()
        while applied := REGROUPING.intersection(name for name, _ in steps):
            skipped |= applied
            result, steps = self._run(self._options._replace(skip=[*self._options.skip, *skipped]))
        return [] if _fault(self._judge, result) else sorted(skipped)
