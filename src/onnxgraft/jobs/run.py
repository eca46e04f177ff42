"""`run`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from onnx import ModelProto

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import check_arguments
from onnxgraft.jobs.running.runner import Settings
from onnxgraft.jobs.running.streaming import runner_for
from onnxgraft.model import Model
from onnxgraft.working_copies import opened


def run(
    model: str | os.PathLike[str] | Model | ModelProto,
    feed: Mapping[str, npt.ArrayLike] | npt.ArrayLike | str | os.PathLike[str],
    *,
    sample_rate: int | None = None,
    channel: int | None = None,
    threads: int | None = None,
    providers: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Runs a model in ONNX Runtime, and returns its outputs by name, with their batch axis.

    Args:
        model: A path, a `Model` or an `onnx.ModelProto`.
        feed: Arrays by input name, one array for the only input, or a path as `--feed` takes it.
        sample_rate: The rate of the sound that the model takes, if its metadata has none.
        channel: The channel of a sound file to use. By default 0 for Kaldi's models, and else the mean of all.
        threads: How many ONNX Runtime may use. By default, all cores.
        providers: Its execution providers. By default, the CPU.
    """
    check_arguments(run, locals() | {"feed": ""})
    runner = runner_for(opened(model), Settings(sample_rate, channel, threads, providers))
    if isinstance(feed, str | os.PathLike):
        return runner.file(os.fspath(feed)).with_shapes().arrays()
    if isinstance(feed, Mapping):
        return runner.result(feed).arrays()
    if (array := np.asarray(feed)).dtype == object:
        raise GraftError(f"`feed` must be arrays by input name, an array or a path, not {type(feed).__name__}")
    runner.intake.require_inputs(by_name=False, has_ivectors=False)
    return runner.result(runner.intake.of_array(array)).arrays()
