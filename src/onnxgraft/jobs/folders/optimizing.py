"""Optimising the models of a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxgraft.errors import GraftError, about
from onnxgraft.feeds.feed import Feed
from onnxgraft.jobs.checking_optimized import require_same
from onnxgraft.jobs.folders.export import Export
from onnxgraft.jobs.folders.pipeline import Pipeline
from onnxgraft.measuring.reference import Terms as Terms
from onnxgraft.model import Model
from onnxgraft.passes.optimizing import Options, optimized


def optimized_models(export: Export, options: Options, terms: Terms | None) -> Iterator[tuple[Path, Model]]:
    """Each gets the sizes for the inputs that it has. With `terms`, it is checked."""
    shapes, dims = options.input_shapes or {}, options.dims or {}
    names = {file: _names_in(model) for file, model in export.models.items()}
    for name in (name for name in (*shapes, *dims) if not any(name in known for known in names.values())):
        raise GraftError(f"no model in {export.folder} has an input or a dimension {name!r}")
    pipeline = Pipeline.of(export, terms.feed) if terms and terms.feed is not None else None
    for file, model in export.models.items():
        own = options._replace(
            input_shapes={name: shapes[name] for name in shapes if name in names[file]},
            dims={name: dims[name] for name in dims if name in names[file]},
        )
        with about(export.folder / file):
            result = optimized(model.copy, own)
            if terms:
                require_same(model.copy, result, own, terms, _feeds(pipeline, file) if pipeline else ())
        yield file, result


def _names_in(model: Model) -> set[str]:
    return {str(name) for value in model.graph.inputs for name in (value.name, *(value.shape or ()))}


def _feeds(pipeline: Pipeline, file: Path) -> Sequence[Feed]:
    return pipeline.sampled.feeds if file == pipeline.encoder else pipeline.generation.feeds(pipeline.decoders[file])
