"""Rearranging signals for speed, now that their loops and their times are known."""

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
        weights, column_ranks = signal.weights(), np.repeat(ranks, [part.dim for part in parts])
        terms: list[Signal] = []
        for rank in sorted(set(ranks)):
            x = algebra.append(part for part, its in zip(parts, ranks, strict=True) if its == rank)
            own = column_ranks == rank
            terms.append(Affine(signal.dim, (x,), weights[:, own], signal.bias * (not terms), signal.centre[own]))
        return algebra.add(*terms)

    return _replaced(output, rewrite)


def project_before_splicing(schedule: Schedule, most_growth: float) -> Signal:
    """Where a product narrows several frames of one signal, multiplies first and then shifts: less is copied.

    Under subsampling that can take more multiplications, by a factor of `most_growth` at most.
    """
    loops = _loops(schedule.output)

    def rewrite(signal: Signal) -> Signal | None:
        if not isinstance(signal, Affine) or signal.blocks > 1 or signal in loops:
            return None
        parts = algebra.parts_of(signal.operands[0])
        source, *others = dict.fromkeys(x.operands[0] if isinstance(x, Shift) else x for x in parts)
        grid = schedule.computed[signal]
        growth = grid.shifted(*map(offset_of, parts)).rows_per_block / grid.rows_per_block
        if others or len(parts) == 1 or growth > most_growth or 2 * signal.dim > source.dim:
            return None
        weights = np.concatenate(np.split(signal.weights(), len(parts), axis=1))
        bias = np.pad(signal.bias, (0, len(weights) - signal.dim))
        wide = Affine(len(weights), (source,), weights, bias, signal.centre[: source.dim])
        algebra.share(wide)
        terms = map(algebra.shift, algebra.split(wide, [signal.dim] * len(parts)), map(offset_of, parts))
        return algebra.add(*terms)

    return _replaced(schedule.output, rewrite)
