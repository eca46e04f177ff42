"""Running several utterances at once, padded to the longest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds import tables
from onnxgraft.feeds.intake import require_fit
from onnxgraft.interface.inputs import IVECTOR, LENGTHS, lengths_output
from onnxgraft.ir import Array
from onnxgraft.jobs.running.results import Blocks, Result
from onnxgraft.jobs.running.runner import Runner


class Item(NamedTuple):
    key: str
    data: Array
    ivector: Array | None


class Batches:
    """Gives each item the rows of the model's first output that are its own."""

    def __init__(self, runner: Runner) -> None:
        if not runner.intake.lengths:
            raise GraftError("--batch needs a model that takes `lengths`: make it with --lengths")
        self.runner, self._output, self._counts = runner, runner.model.graph.outputs[0], lengths_output(runner.model)
        open_axes = (axis for axis, size in enumerate(self._output.shape or (0, None)) if not isinstance(size, int))
        self._time = next((axis for axis in open_axes if axis), None)
        if self._time and not self._counts:
            raise GraftError(f"no output says how many rows of {self._output.name!r} each item has: leave out --batch")

    def item(self, key: str, content: tables.Content, ivector: Array | None) -> Item:
        """One that does not fit is refused here, so that it does not take its batch with it."""
        if ivector is not None:
            require_fit((ivector := ivector.ravel())[None], self.runner.model.graph.value(IVECTOR))
        intake = self.runner.intake
        return Item(key, np.concatenate(list(intake.checked_pieces(intake.of_content(content)))), ivector)

    def results(self, items: Sequence[Item]) -> list[Result]:
        lengths = np.array([len(item.data) for item in items])
        padded = np.zeros((len(items), lengths.max(), *items[0].data.shape[1:]), items[0].data.dtype)
        for row, item in zip(padded, items, strict=True):
            row[: len(item.data)] = item.data
        feed = {self.runner.intake.inputs[0].name: padded, LENGTHS: lengths}
        if ivectors := [item.ivector for item in items if item.ivector is not None]:
            feed[IVECTOR] = np.stack(ivectors)
        outputs = self.runner.result(feed).arrays()
        own = np.split(outputs[self._output.name], len(items))
        if self._time and self._counts:
            counts = outputs[self._counts.name]
            own = [rows.take(range(count), self._time) for rows, count in zip(own, counts, strict=True)]
        return [Result({self._output.name: Blocks.of(rows)}, single=True) for rows in own]
