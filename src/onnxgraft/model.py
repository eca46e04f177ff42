"""A graph with its functions and opsets, which loads and saves."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator
from pathlib import Path

from onnx import ModelProto, helper

from onnxgraft.errors import GraftError
from onnxgraft.io import saving
from onnxgraft.io.atomic import entry_of
from onnxgraft.io.loading import ModelFile
from onnxgraft.io.reader import Reader, read_opsets, readable, without
from onnxgraft.io.writer import Writer, write_opsets, write_tensor
from onnxgraft.ir import Function, FunctionKey, Graph, Node, Tensor
from onnxgraft.ir.calls import inlined_size
from onnxgraft.ir.check import check_edges
from onnxgraft.ir.clone import Cloner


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
        # The fields that we do not model.
        self._source = ModelProto(producer_name="onnxgraft")
        # The external weights files that this came from, each with the model that it belongs to.
        self._weight_files: dict[Path, Path] = {}

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each operator domain; the standard domain is ""."""
        return self.graph.opsets

    def graphs(self) -> Iterator[Graph]:
        """The main graph, the functions, and all that are nested in them."""
        for root in self._roots():
            yield from root.graphs()

    def walk(self) -> Iterator[Node]:
        """Every node, in subgraphs and functions too."""
        for root in self._roots():
            yield from root.walk()

    def _roots(self) -> list[Graph]:
        return [self.graph, *self.functions.values()]

    def _check(self) -> None:
        for root in self._roots():
            check_edges(root)

    def _tensors(self) -> Iterator[Tensor]:
        for graph in self.graphs():
            held = [value.const or value.default for value in graph._initializers]
            held += [item for node in graph._nodes for item in node.attributes.values()]
            yield from (item for item in held if isinstance(item, Tensor))

    @paused_gc()
    def copy(self) -> Model:
        """A copy to change freely. Weights are shared, not read."""
        self._check()
        model = Model(Cloner().graph(self.graph), ir_version=self.ir_version)
        model.functions = {key: Cloner().graph(function) for key, function in self.functions.items()}
        model.metadata, model.doc_string = dict(self.metadata), self.doc_string
        model._source, model._weight_files = self._source, dict(self._weight_files)
        return model

    @classmethod
    def from_proto(cls, proto: ModelProto) -> Model:
        """A model that later changes to `proto` do not reach."""
        private = ModelProto()
        private.CopyFrom(proto)
        return cls._read(private, Reader(private.ir_version))

    @classmethod
    @paused_gc()
    def _read(cls, proto: ModelProto, reader: Reader) -> Model:
        opsets = read_opsets(proto.opset_import)
        if not opsets and proto.ir_version not in (1, 2):
            raise GraftError("the model imports no opset: it is cut short, or was built without one")
        model = cls(reader.graph(proto.graph, opsets), ir_version=proto.ir_version)
        for function in map(reader.function, proto.functions):
            if model.functions.setdefault(function.key, function) is not function:
                raise GraftError(f"the function {function.name!r} is defined twice")
        model.metadata, model.doc_string = _metadata(proto), readable(proto.doc_string)
        model._source = reader.carried(without(proto, "graph", "functions"))
        if model.functions:
            inlined_size(model.graph, model.functions)
        model._pin_for_training()
        return model

    def _pin_for_training(self) -> None:
        """Training info refers to the main graph by name, and changes the weights that it binds."""
        for info in self._source.training_info:
            bound = {entry.key for entry in (*info.initialization_binding, *info.update_binding)}
            named = bound | {entry.value for entry in info.update_binding}
            named.update(output.name for output in info.algorithm.output)
            graphs = [info.algorithm, info.initialization]
            for graph in graphs:
                named.update(name for node in graph.node for name in node.input)
                graphs += [g for node in graph.node for a in node.attribute for g in (a.g, *a.graphs) if g.node]
            pinned = tuple(value for value in self.graph.values() if value.name in named)
            self.graph._export(self.graph.outputs, self.graph._pinned + pinned)
            for value in pinned:
                if value.name in bound and value.const and not value.producer:
                    value.const, value.default = None, value.const

    def to_proto(self) -> ModelProto:
        """The model with all its weights in memory."""
        return self._write(write_tensor)

    @paused_gc()
    def _write(self, store: saving.Store) -> ModelProto:
        self._check()
        proto = ModelProto()
        proto.CopyFrom(self._source)
        proto.ir_version = self.ir_version
        if self.doc_string != readable(proto.doc_string):
            proto.doc_string = self.doc_string
        write_opsets(self.opsets, proto)
        if self.metadata != _metadata(proto):
            helper.set_model_props(proto, self.metadata)
        writer = Writer(self.ir_version, store)
        writer.graph(self.graph, proto.graph)
        for function in self.functions.values():
            writer.function(function, proto.functions.add())
        return proto

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
        """Writes the model, as text if the suffix is `.onnxtxt`. A failure leaves the old file whole.

        Weights go to `PATH.data` if `external_data` says so (by default: if they came from an
        external file), and always where the model would pass 2 GB.
        """
        self._save(Path(path), external_data)

    def _save(self, path: Path, external_data: bool | None) -> list[Path]:
        external = bool(self._weight_files) if external_data is None else external_data
        return saving.save(self._write, path, external, self._weight_files)

    def __repr__(self) -> str:
        return f"Model({self.graph!r}, opsets={self.opsets})"


def load(path: str | os.PathLike[str]) -> Model:
    """Opens an `.onnx` or `.onnxtxt` file. Weights stay on disk until their values are needed."""
    try:
        file = ModelFile(Path(path))
        model = Model._read(file.proto, Reader(file.proto.ir_version, file.locate))
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror or error}") from None
    except GraftError as error:
        raise GraftError(f"{path}: {error}") from None
    model._weight_files = dict.fromkeys(file.external.paths, entry_of(Path(path)))
    return model
