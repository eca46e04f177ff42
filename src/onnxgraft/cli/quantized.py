"""What `quantize` prints."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnxgraft.cli import console
from onnxgraft.measuring.language import LanguageFigures
from onnxgraft.model import Model
from onnxgraft.precision.forms.half import HALF
from onnxgraft.precision.npu.narrowing import Floating
from onnxgraft.precision.outcome import Outcome

_MOST_ROWS, _NOTABLE_MARGIN = 5, 1.25
_FASTER = "{:.1f} times as fast, on one thread"
_UNMEASURED = "The error is unmeasured. Add --feed to bound it"


class Report(NamedTuple):
    """Pairs are for before and after."""

    outcome: Outcome
    opsets: tuple[int, int]
    times: tuple[float, float] | None
    language: LanguageFigures | None
    sizes: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, source: Model, outcome: Outcome, *, is_timed: bool) -> "Report":
        times = outcome.latencies() if outcome.latencies and is_timed else None
        language = outcome.language_figures() if outcome.language_figures and is_timed else None
        return cls(outcome, (source.opsets.get("", 0), outcome.model.opsets.get("", 0)), times, language)

    def figures(self) -> dict[str, Any]:
        outcome, language, placement = self.outcome, self.language, self.outcome.placement
        columns = {"bytes": self.sizes, "latency": self.times, "opset": self.opsets}
        if language:
            columns |= {"perplexity": language.perplexity, "tokens_a_second": language.tokens_a_second}
        pairs = {key: pair or (None, None) for key, pair in columns.items()}
        worst = outcome.readings[0] if outcome.readings else None
        return {
            **{side: {key: pair[at] for key, pair in pairs.items()} for at, side in enumerate(("before", "after"))},
            "error": worst and worst.error,
            "error_with_margin": outcome.bound,
            "worst_output": worst and worst.place.output,
            "measure": worst and worst.place.measure.name,
            "same_best": outcome.same_best,
            "divergence": language and language.divergence,
            "samples": outcome.samples and dict(zip(("used", "given"), outcome.samples, strict=True)),
            "own_tokens": outcome.own_tokens and dict(zip(("judged", "fitted"), outcome.own_tokens, strict=True)),
            "forms": outcome.forms,
            "costliest": [{"name": name, "form": form, "error": alone} for name, form, alone in outcome.costliest],
            "narrow_share": placement and placement.narrow_share,
            "in_float": placement and [node._asdict() for node in placement.floating],
            "left": [weights._asdict() for weights in outcome.left],
        }

    @property
    def error(self) -> tuple[str, str] | None:
        """The worst, and where it is."""
        for place, error in self.outcome.readings:
            return f"{error:.2%}", f"in {place}: the {place.measure.description}"
        return None

    @property
    def samples(self) -> str:
        """On what it was measured. Empty if it was not."""
        judged, fitted = self.outcome.own_tokens or (0, 0)
        if not self.outcome.samples:
            return f"{judged:,} tokens that the model wrote itself" * bool(judged)
        used, total = self.outcome.samples
        words = f"{used:,}{f' of the {total:,}' * (used < total)} sample{'s' * (total != 1)}"
        return words + f", and for rounding also {fitted:,} tokens that the model wrote itself" * bool(fitted)

    def _rows(self) -> Iterator[tuple[object, ...]]:
        sizes, times, language = self.sizes, self.times, self.language
        yield "Size", *map(console.in_bytes, sizes), f"{sizes[1] / sizes[0]:.2f} of it"
        if language and (rates := language.tokens_a_second):
            yield "Tokens a second", *(f"{rate:,.0f}" for rate in rates), _FASTER.format(rates[1] / rates[0])
        elif times:
            yield "Latency", *map(console.in_seconds, times), _FASTER.format(times[0] / times[1])
        if self.error:
            yield "Error", "0", *self.error
            if (bound := self.outcome.bound or 0) > _NOTABLE_MARGIN * self.outcome.readings[0].error:
                yield "With a margin", "0", f"{bound:.2%}", "for other inputs; this is what the budget limits"
        if language:
            yield "KL divergence", "0", f"{language.divergence:.2g}", ""
        if language and language.perplexity:
            yield "Perplexity", *(f"{figure:.2f}" for figure in language.perplexity), ""
        if self.outcome.same_best is not None:
            yield f"Same best {'token' if language else 'class'}", "100%", f"{self.outcome.same_best:.1%}", ""
        if placement := self.outcome.placement:
            yield "8-bit activations", "0%", f"{placement.narrow_share:.0%}", "of the multiply-adds"
        if self.opsets[0] != self.opsets[1]:
            yield "Opset", *self.opsets, "raised for the narrower operators"

    def show(self, way_to_measure: str = ".") -> None:
        outcome = self.outcome
        console.table([("", "before", "after", ""), *self._rows()], "<>><")
        costliest = [(console.shortened(name), form, f"{error:.2%}") for name, form, error in outcome.costliest]
        left = [
            (console.shortened(name), console.in_bytes(size), "; ".join(filter(None, (reason, way_out))))
            for name, size, reason, way_out in outcome.left[:_MOST_ROWS]
        ]
        if rest := outcome.left[_MOST_ROWS:]:
            left.append((f"{len(rest):,} more", console.in_bytes(sum(weights.size for weights in rest)), "see --json"))
        _section(("Form", "Layers"), outcome.forms.most_common(), "<>")
        _section(("Costs most", "Form", "Error alone"), costliest, "<<>")
        _section(("Stays as it was", "Size", "Why"), left, "<><")
        if outcome.placement:
            _show_floating(outcome.placement.floating)
        console.result()
        console.result(f"Used {self.samples}." if self.samples else console.plain(_UNMEASURED + way_to_measure))
        if outcome.forms[HALF]:
            console.result("float16 is for GPUs. A CPU computes it in float, and no faster.")


def _show_floating(floating: Sequence[Floating]) -> None:
    for title, on_cpu in (("Left to the CPU", True), ("In float16 on the NPU", False)):
        names: dict[str, list[str]] = {}
        for node in (node for node in floating if node.is_on_cpu == on_cpu):
            names.setdefault(node.reason, []).append(console.shortened(node.name))
        rows = [(first + f" and {len(more):,} more" * bool(more), why) for why, (first, *more) in names.items()]
        _section((title, "Why"), rows, "<<")
    is_whole = not any(node.is_on_cpu for node in floating)
    console.result()
    console.result(f"{'Nothing is left to the CPU. ' * is_whole}The speed on the NPU is not measured.")


def _floating_in(file: Path, outcome: Outcome) -> list[Floating]:
    if outcome.placement is None:
        return [Floating(str(file), is_on_cpu=True, reason="it stays as it is")]
    return [node._replace(name=f"{node.name} in {file}") for node in outcome.placement.floating]


def _section(head: tuple[str, ...], rows: Sequence[Sequence[object]], align: str) -> None:
    if rows:
        console.result()
        console.table([head, *rows], align)


def print_all(reports: Mapping[Path, Report], *, is_end_to_end: bool) -> None:
    """Of a folder."""
    if len(reports) == 1:
        next(iter(reports.values())).show()
        return
    rows: list[tuple[object, ...]] = [("Model", "Before", "After", "Speed", "Error", "")]
    for file, report in reports.items():
        speed = f"{report.times[0] / report.times[1]:.1f}" if report.times else "-"
        rows.append((file, *map(console.in_bytes, report.sizes), speed, *(report.error or ("-", ""))))
    console.table(rows, "<>>>><")
    if any(report.outcome.placement for report in reports.values()):
        _show_floating([node for file, report in reports.items() for node in _floating_in(file, report.outcome)])
    console.result()
    if not (samples := next(filter(None, (report.samples for report in reports.values())), "")):
        console.result(f"{_UNMEASURED}.")
    elif is_end_to_end:
        console.result(f"A decoder's error is end to end, on what the original generates from {samples}.")
    else:
        console.result(f"Each model is measured alone, the first on {samples}.")
