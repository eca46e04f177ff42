"""The files of an exported folder, and writing it again with other models."""

import contextlib
import filecmp
import os
import re
import shutil
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import Any

from onnxgraft.errors import GraftError
from onnxgraft.io.folders import replacing_folder, walk
from onnxgraft.io.settings import settings_in
from onnxgraft.model import Model, load

# In the metadata of the models that we write into a folder. Only those may be replaced.
_MARK, _VERSION = "onnxgraft.folder", "1"
MARK_BYTES = 64
# The narrower copies that the hub has beside a model.
_VARIANT = re.compile(r"(.+?)_(quantized|optimized|q?u?int[48].*|fp16|q[248](f16)?|bnb4|O[1-4])")
_LITTER = (".DS_Store", "Thumbs.db")


class Export:
    """Paths are relative to the folder. `others` are copied as they are."""

    def __init__(self, folder: Path, output: Path, feed: object = None) -> None:
        """Samples of the `feed` that lie in the folder are not copied."""
        items = feed if isinstance(feed, Sequence) and not isinstance(feed, str) else [feed]
        samples = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
        self.folder, self._output = folder, output
        if not folder.is_dir():
            raise GraftError(f"{folder}: there is no such folder")
        if folder.resolve().is_relative_to(output.resolve()):
            raise GraftError(f"writing {output} would overwrite the input {folder}; name another output")
        if output.suffix.lower() == ".onnx":
            raise GraftError(f"{folder} is a folder, and so gives one: name a folder, or give one of its models")
        files = list(_files_to_ship(folder, {path.resolve() for path in (output, *samples)}))
        found = [file for file in files if file.suffix.lower() == ".onnx"]
        usual = [file for file in found if file.parent == Path()] or [x for x in found if x.parent == Path("onnx")]
        self.models = {file: load(folder / file) for file in usual or found if not _is_variant(file, found)}
        if not self.models:
            raise GraftError(f"{folder}: it is a folder with no .onnx file")
        # Earlier results inside the folder are no part of it.
        apart = {
            x.parts[0]
            for x in found
            if x.parts[0] not in {y.parts[0] for y in self.models} and len(x.parts) > 1 and _is_ours(folder / x)
        }
        files = [file for file in files if file.parts[0] not in apart]
        self.left = [file for file in found if file not in self.models and file in files]
        # A variant may share the weights of a model that is written anew.
        shared = {path.resolve() for file in self.left for path in _weights_of(folder / file)}
        weights = {path.resolve() for model in self.models.values() for path in model.weight_files} - shared
        self.others = [file for file in files if file not in self.models and (folder / file).resolve() not in weights]

    @property
    def settings(self) -> dict[str, Any]:
        """Those for generating."""
        folder = self.folder if (self.folder / "config.json").exists() else self.folder.absolute().parent
        folder = folder if self.folder.absolute().name == "onnx" else self.folder
        config = settings_in(folder, "config.json")
        inner = config["decoder"] if isinstance(config.get("decoder"), dict) else {}
        layers = (inner, config, settings_in(folder, "generation_config.json"))
        return {key: item for layer in layers for key, item in layer.items() if item is not None}

    @contextlib.contextmanager
    def writing(self, external_data: bool | None) -> Iterator[Callable[[Path, Model], int]]:
        """Gives the function that writes a model in the place of one, and returns its bytes."""
        with replacing_folder(self._output, self._require_replaceable) as new:

            def write(file: Path, model: Model) -> int:
                # transformers.js looks for the weights under the name that they had.
                names = [path.name for path in self.models[file].weight_files]
                is_own = (
                    len(names) == 1 and names[0].startswith(file.name) and file.with_name(names[0]) not in self.others
                )
                model.metadata[_MARK] = _mark_of(model)
                (new / file).parent.mkdir(parents=True, exist_ok=True)
                written = model.write_files(new / file, external_data, names[0] if is_own else "")
                return sum(path.stat().st_size for path in written)

            yield write
            for file in self.others:
                if (new / file).exists():
                    raise GraftError(f"{self.folder / file} has the name that the new weights need; rename it")
                (new / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.folder / file, new / file)

    def _require_replaceable(self) -> None:
        """It may hold what we would copy, and models that we wrote."""
        output = self._output
        files = list(_files(output)) if output.exists() else []
        models = [output / file for file in files if file in self.models and _is_ours(output / file)]
        ours = {path.resolve() for model in models for path in (model, *_weights_of(model))}
        for file in files:
            path = output / file
            is_copy = file in self.others and path.is_file() and filecmp.cmp(path, self.folder / file, shallow=False)
            if not (is_copy or path.resolve() in ours or file.name in _LITTER):
                raise GraftError(f"cannot write {output}: it holds {file}, which would be lost; name another folder")


def _files(folder: Path) -> Iterator[Path]:
    return ((root / name).relative_to(folder) for root, _, names in walk(folder) for name in names)


def _files_to_ship(folder: Path, leaving: Container[Path]) -> Iterator[Path]:
    """What is hidden may be private, as `.env` is."""

    def is_shipped(path: Path) -> bool:
        return (path.name[0] != "." or path.name == ".gitattributes") and path.resolve() not in leaving

    for root, folders, names in walk(folder):
        folders[:] = [name for name in folders if is_shipped(root / name)]
        for path in filter(is_shipped, (root / name for name in names)):
            if not path.is_file():
                raise GraftError(f"{path}: this cannot be copied: it is a link to nothing, or no plain file")
            yield path.relative_to(folder)


def _mark_of(model: Model) -> str:
    """The version, and a checksum that later changes to the graph do not keep."""
    interface = [(x.name, int(x.dtype or 0)) for x in (*model.graph.inputs, *model.graph.outputs)]
    operators = sorted(node.op_type for node in model.walk() if node.op != "Constant")
    return f"{_VERSION} {zlib.crc32(repr((interface, operators)).encode()):08x}"


def _is_variant(file: Path, models: list[Path]) -> bool:
    return bool((match := _VARIANT.fullmatch(file.stem)) and file.with_stem(match[1]) in models)


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(GraftError):
        return (model := load(path)).metadata.get(_MARK) == _mark_of(model)
    return False


def _weights_of(path: Path) -> list[Path]:
    with contextlib.suppress(GraftError):  # it is only copied, and may be a pointer of Git LFS
        return list(load(path).weight_files)
    return []
