"""Rearranging signals for speed, now that their loops and their times are known."""

import dataclasses
from collections.abc import Callable

import numpy as np

from onnxgraft.kaldi.compiler.recurrence import is_cycle
from onnxgraft.kaldi.compiler.schedule import Schedule
from onnxgraft.kaldi.signals import algebra
from onnxgraft.kaldi.signals.kinds import Affine, Round, Shift, Signal, label, offset_of, operands_of, walk
from onnxgraft.kaldi.signals.order import postorder, strong_components


def _replaced(output: Signal, rewrite: Callable[[Signal], Signal | None]) -> Signal:
    new = {x: label(better, x.name) for x in walk(output) if (better := rewrite(x))}
    for signal in postorder([output, *new.values()], operands_of):
        signal.operands = tuple(new.get(x, x) for x in signal.operands)
    return new.get(output, output)


def _loops(output: Signal) -> dict[Signal, int]:
    groups = strong_components([output], operands_of)
    return {x: index for index, group in enumerate(groups) if is_cycle(group) for x in group}


def separate_loops(output: Signal) -> Signal:
    """Takes out of each product what can be done once for the utterance, or for all frames at once."""
    loops = _loops(output)

    def rewrite(signal: Signal) -> Signal | None:
        if isinstance(signal, Round) and signal in loops:
            # A loop reads its past at fixed distances.
            return algebra.switch([algebra.shift(signal.operands[0], -phase) for phase in range(signal.period)])
        if not isinstance(signal, Affine) or signal.blocks > 1:
            return None
        parts = algebra.parts_of(signal.operands[0])
        ranks = [0 if x.timeless else 2 if loops.get(x, -1) == loops.get(signal) else 1 for x in parts]
        if len(set(ranks)) == 1:
            return None
        column_ranks = np.repeat(ranks, [part.dim for part in parts])
        terms: list[Signal] = []
        for rank in sorted(set(ranks)):
            x = algebra.append(part for part, own in zip(parts, ranks, strict=True) if own == rank)
            terms.append(Affine(signal.dim, (x,), signal.weights[:, column_ranks == rank], signal.bias * (not terms)))
        return algebra.add(*terms)

    return _replaced(output, rewrite)


def project_before_splicing(schedule: Schedule) -> Signal:
    """Where a product narrows several frames of one signal, multiplies first and then shifts: less is copied."""
    loops = _loops(schedule.output)

    def rewrite(signal: Signal) -> Signal | None:
        if not isinstance(signal, Affine) or signal.blocks > 1 or signal in loops:
            return None
        parts = algebra.parts_of(signal.operands[0])
        source, *others = dict.fromkeys(x.operands[0] if isinstance(x, Shift) else x for x in parts)
        phases = {schedule.computed[signal].shifted(offset_of(part)).phases for part in parts}
        if others or len(parts) == 1 or len(phases) > 1 or 2 * signal.dim > source.dim:
            return None
        weights = np.concatenate(np.split(signal.weights, len(parts), axis=1))
        wide = dataclasses.replace(
            signal, dim=len(weights), operands=(source,), weights=weights, bias=np.zeros(len(weights))
        )
        algebra.share(wide)
        terms = map(algebra.shift, algebra.split(wide, [signal.dim] * len(parts)), map(offset_of, parts))
        return algebra.scaled(algebra.add(*terms), offset=signal.bias)

    return _replaced(schedule.output, rewrite)
