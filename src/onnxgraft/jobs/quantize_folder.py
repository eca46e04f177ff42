"""`quantize_folder`."""

import os
from collections.abc import Iterable
from pathlib import Path

from onnxgraft.errors.arguments import check_arguments, listed
from onnxgraft.feeds.feed import AnyFeed
from onnxgraft.jobs.folders.export import Export
from onnxgraft.jobs.folders.quantizing import FolderQuantizer
from onnxgraft.measuring.measures.measure import AnyMeasure
from onnxgraft.precision.request import Request, whole_bytes


def quantize_folder(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    to: str = "int8",
    feed: AnyFeed | None = None,
    max_error: float | None = None,
    max_size: float | None = None,
    measure: AnyMeasure | None = None,
    keep: Iterable[str] = (),
    reduce_range: bool = True,
    target: str = "cpu",
) -> None:
    """Quantises the models of an exported folder, and copies its other files. The options are those of `quantize`.

    Args:
        folder: As optimum exports it, or as transformers.js takes it.
        output: The folder to write. It appears whole or not at all, and may replace only an earlier result.
        feed: Real inputs of the first model. A decoder's are made by generating, and the budget holds end to end.
    """
    check_arguments(quantize_folder, locals() | {"feed": None, "measure": ""})
    export = Export(Path(folder), Path(output), feed)
    quantizer = FolderQuantizer(
        export,
        Request(to, feed, max_error, measure, listed(keep), bool(reduce_range), whole_bytes(max_size), target=target),
        lambda _: None,
    )
    with export.writing(None) as write:
        for file, outcome in quantizer.outcomes():
            write(file, outcome.model)
