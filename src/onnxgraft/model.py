"""A graph with its functions and opsets, which loads and saves."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx import ModelProto, helper

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import check_arguments
from onnxgraft.io import saving
from onnxgraft.io.atomic import entry_of, output_path
from onnxgraft.io.loading import ModelFile
from onnxgraft.io.pickling import Pickled
from onnxgraft.io.reader import Reader, read_opsets, readable, without
from onnxgraft.io.writer import Writer, write_opsets, write_tensor
from onnxgraft.ir import Function, FunctionKey, Graph, Node, Tensor
from onnxgraft.ir.calls import inlined_size
from onnxgraft.ir.check import check_edges
from onnxgraft.ir.clone import Cloner
from onnxgraft.ir.imports import needed_opsets
from onnxgraft.ops.declarations import with_typed_outputs


@contextlib.contextmanager
def paused_gc() -> Iterator[None]:
    """The collector would scan a growing graph again and again, and find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _metadata(proto: ModelProto) -> dict[str, str]:
    return {readable(entry.key): readable(entry.value) for entry in proto.metadata_props}


class Model:
    """An ONNX model whose weights may still be on disk."""

    def __init__(self, graph: Graph, *, ir_version: int = 8) -> None:
        self.graph = graph
        self.ir_version = ir_version
        self.functions: dict[FunctionKey, Function] = {}
        self.metadata: dict[str, str] = {}
        self.doc_string = ""
        # The proto that this was read from, less the fields that we model.
        self.source = ModelProto(producer_name="onnxgraft")
        # The external weights files that this came from, each with the model that it belongs to.
        self.weight_files: dict[Path, Path] = {}
        # The file that this was loaded from. Its tokenizer and its settings lie near it.
        self.origin: Path | None = None

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each operator domain; the standard domain is ""."""
        return self.graph.opsets

    def graphs(self) -> Iterator[Graph]:
        """The main graph, the functions, and all that are nested in them."""
        for root in self.roots():
            yield from root.graphs()

    def walk(self) -> Iterator[Node]:
        """Every node, in subgraphs and functions too."""
        for root in self.roots():
            yield from root.walk()

    def roots(self) -> list[Graph]:
        """The main graph and the functions."""
        return [self.graph, *self.functions.values()]

    def _check(self) -> None:
        for root in self.roots():
            check_edges(root)

    def tensors(self) -> Iterator[Tensor]:
        """The initializers, and the tensors in attributes."""
        for graph in self.graphs():
            held = [value.const or value.default for value in graph.initializers]
            held += [item for node in graph.nodes if node.has_attributes for item in node.attributes.values()]
            yield from (item for item in held if isinstance(item, Tensor))

    @paused_gc()
    def copy(self) -> Model:
        """A copy to change freely. Weights are shared, not read."""
        self._check()
        model = Model(Cloner().graph(self.graph), ir_version=self.ir_version)
        model.functions = {key: Cloner().graph(function) for key, function in self.functions.items()}
        model.metadata, model.doc_string = dict(self.metadata), self.doc_string
        model.source, model.weight_files, model.origin = self.source, dict(self.weight_files), self.origin
        return model

    @classmethod
    def from_proto(cls, proto: ModelProto) -> Model:
        """A model that later changes to `proto` do not reach."""
        if not isinstance(proto, ModelProto):
            raise GraftError(f"`proto` must be an onnx.ModelProto, not {type(proto).__name__}")
        private = ModelProto()
        private.CopyFrom(proto)
        return cls.read(private, Reader(private.ir_version))

    @classmethod
    @paused_gc()
    def read(cls, proto: ModelProto, reader: Reader) -> Model:
        """A model that shares parts of `proto`."""
        opsets = read_opsets(proto.opset_import)
        if not opsets and proto.ir_version not in (1, 2):
            raise GraftError("the model imports no opset: it is cut short, or was built without one")
        model = cls(reader.graph(proto.graph, opsets), ir_version=proto.ir_version)
        for function in map(reader.function, proto.functions):
            if model.functions.setdefault(function.key, function) is not function:
                raise GraftError(f"the function {function.name!r} is defined twice")
        model.metadata, model.doc_string = _metadata(proto), readable(proto.doc_string)
        model.source = reader.carried(without(proto, "graph", "functions"))
        if model.functions:
            inlined_size(model.graph, model.functions)
        _pin_for_training(model)
        return model

    def to_proto(self) -> ModelProto:
        """The model with all its weights in memory."""
        return self._write(write_tensor)

    @paused_gc()
    def _write(self, store: saving.Store) -> ModelProto:
        self._check()
        proto = ModelProto()
        proto.CopyFrom(self.source)
        proto.ir_version = self.ir_version
        if self.doc_string != readable(proto.doc_string):
            proto.doc_string = self.doc_string
        write_opsets(needed_opsets(self.graph), proto)
        if self.metadata != _metadata(proto):
            helper.set_model_props(proto, self.metadata)
        writer = Writer(self.ir_version, store)
        writer.graph(with_typed_outputs(self.graph, self.functions), proto.graph)
        for function in self.functions.values():
            writer.function(function, proto.functions.add())
        return proto

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
        """Writes the model, as text if the suffix is `.onnxtxt`. A failure leaves the old file whole.

        Weights go to `PATH.data` if `external_data` says so (by default: if they came from an
        external file), and always where the model would pass 2 GB.
        """
        check_arguments(Model.save, locals())
        self.write_files(output_path(path), external_data)

    def write_files(self, path: Path, external_data: bool | None, weights_name: str = "") -> list[Path]:
        """Saves, and returns the files written."""
        external = bool(self.weight_files) if external_data is None else external_data
        return saving.save(self._write, path, external, self.weight_files, weights_name)

    def bytes_when_saved(self, external_data: bool | None) -> int:
        external = bool(self.weight_files) if external_data is None else external_data
        return saving.bytes_when_saved(self._write, external=external)

    def __deepcopy__(self, _: object) -> Model:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (Pickled.of(self._write), self.weight_files), {"origin": self.origin}

    def __copy__(self) -> Model:
        """Shares the graphs, as a shallow copy should. Without this, `copy.copy` would pickle."""
        twin = Model(self.graph)
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        return f"Model({self.graph!r}, opsets={self.opsets})"


def _pin_for_training(model: Model) -> None:
    """Training info refers to the main graph by name, and changes the weights that it binds."""
    for info in model.source.training_info:
        bound = {entry.key for entry in (*info.initialization_binding, *info.update_binding)}
        named = bound | {entry.value for entry in info.update_binding}
        named.update(output.name for output in info.algorithm.output)
        graphs = [info.algorithm, info.initialization]
        for graph in graphs:
            named.update(name for node in graph.node for name in node.input)
            graphs += [g for node in graph.node for a in node.attribute for g in (a.g, *a.graphs) if g.node]
        pinned = tuple(value for value in model.graph.values() if value.name in named)
        model.graph.pinned += pinned
        for value in pinned:
            if value.name in bound and value.const and not value.producer:
                value.const, value.default = None, value.const


def _unpickled(pickled: Pickled, weight_files: dict[Path, Path]) -> Model:
    proto = ModelProto.FromString(pickled.proto)
    model = Model.read(proto, Reader(proto.ir_version, pickled.locate))
    model.weight_files = weight_files
    return model


def load(path: str | os.PathLike[str]) -> Model:
    """Opens an `.onnx` or `.onnxtxt` file. Weights stay on disk until their values are needed."""
    if isinstance(path, ModelProto):
        raise GraftError("`load` takes a path; jobs take a proto as it is, and Model.from_proto(proto) makes a Model")
    check_arguments(load, locals())
    try:
        file = ModelFile(Path(path))
        model = Model.read(file.proto, Reader(file.proto.ir_version, file.locate))
        file.require_same_weights()
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror or error}") from None
    except GraftError as error:
        raise GraftError(f"{path}: {error}") from None
    model.weight_files = dict.fromkeys(file.external.paths, entry_of(Path(path)))
    model.origin = entry_of(Path(path))
    return model
