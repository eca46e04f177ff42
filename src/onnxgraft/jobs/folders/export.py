"""The files of an exported folder, and writing it again with other models."""

import contextlib
import filecmp
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from onnxgraft.errors import GraftError
from onnxgraft.io.folders import replacing_folder
from onnxgraft.io.settings import settings_in
from onnxgraft.model import Model, load

# In the metadata of the models that we write into a folder. Only those may be replaced.
_MARK, _VERSION = "onnxgraft.folder", "1"
# The narrower copies that the hub has beside a model.
_VARIANT = re.compile(r"(.+?)_(quantized|q?u?int[48].*|fp16|q[248](f16)?|bnb4|O[1-4])")
_LITTER = (".DS_Store", "Thumbs.db")


class Export:
    """Paths are relative to the folder. `others` are copied as they are."""

    def __init__(self, folder: Path, output: Path) -> None:
        self.folder, self._output = folder, output
        if not folder.is_dir():
            raise GraftError(f"{folder}: there is no such folder")
        if folder.resolve().is_relative_to(output.resolve()):
            raise GraftError(f"writing {output} would overwrite the input {folder}; name another output")
        files = list(_files(folder, leaving=output.resolve(), hidden=False))
        found = [file for file in files if file.suffix.lower() == ".onnx" and file.name[0] != "."]
        usual = [file for file in found if file.parent == Path()] or [x for x in found if x.parent == Path("onnx")]
        self.models = {file: load(folder / file) for file in usual or found if not _is_variant(file, found)}
        if not self.models:
            raise GraftError(f"{folder}: it is a folder with no .onnx file")
        self.left = [file for file in found if file not in self.models]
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
                    len(names) == 1 and names[0].startswith(file.stem) and file.with_name(names[0]) not in self.others
                )
                model.metadata[_MARK] = _VERSION
                (new / file).parent.mkdir(parents=True, exist_ok=True)
                written = model.write_files(new / file, external_data, names[0] if is_own else "")
                return sum(path.stat().st_size for path in written)

            yield write
            for file in self.others:
                if (new / file).exists():
                    raise GraftError(f"{self.folder / file} has the name that the new weights need; rename it")
                (new / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / file, new / file)

    def _require_replaceable(self) -> None:
        """It may hold what we would copy, and models that we wrote."""
        output = self._output
        files = list(_files(output, leaving=None, hidden=True)) if output.exists() else []
        ours = set()
        for file in set(files).intersection(self.models):
            with contextlib.suppress(GraftError):
                if _MARK in (model := load(output / file)).metadata:
                    ours |= {(output / file).resolve(), *(path.resolve() for path in model.weight_files)}
        for file in files:
            path = output / file
            is_copy = file in self.others and path.is_file() and filecmp.cmp(path, self.folder / file, shallow=False)
            if not (is_copy or path.resolve() in ours or file.name in _LITTER):
                raise GraftError(f"cannot write {output}: it holds {file}, which would be lost; name another folder")


def _files(folder: Path, *, leaving: Path | None, hidden: bool) -> Iterator[Path]:
    """Links are followed, as in the hub's cache, unless they lead back. Hidden folders hold a tool's own files."""

    def fail(error: OSError) -> None:
        raise GraftError(f"{error.filename}: {error.strerror}")

    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        here, places = Path(root).resolve(), {name: Path(root, name).resolve() for name in sorted(folders)}
        folders[:] = [
            name
            for name, place in places.items()
            if (hidden or name[0] != ".") and place != leaving and not here.is_relative_to(place)
        ]
        yield from (Path(root, name).relative_to(folder) for name in sorted(names))


def _is_variant(file: Path, models: list[Path]) -> bool:
    return bool((match := _VARIANT.fullmatch(file.stem)) and file.with_stem(match[1]) in models)


def _weights_of(path: Path) -> list[Path]:
    with contextlib.suppress(GraftError):  # it is only copied, and may be a pointer of Git LFS
        return list(load(path).weight_files)
    return []
