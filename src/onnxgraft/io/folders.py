"""Going through a folder, and writing one so that it appears whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from onnxgraft.errors import GraftError
from onnxgraft.io.atomic import Staging
from onnxgraft.io.neighbours import TEMPORARY_SUFFIX


def walk(folder: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As `os.walk`, in order. Links are followed, as in the hub's cache, unless they lead back."""

    def fail(error: OSError) -> None:
        raise GraftError(f"{error.filename}: {error.strerror}")

    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        above = [place.resolve() for place in (Path(root), *Path(root).parents)]
        places = {name: Path(root, name).resolve() for name in sorted(folders)}
        folders[:] = [name for name, place in places.items() if not any(x.is_relative_to(place) for x in above)]
        yield Path(root), folders, sorted(names)


@contextlib.contextmanager
def replacing_folder(target: Path, require_replaceable: Callable[[], None]) -> Iterator[Path]:
    """An empty folder to fill, which becomes `target` only if the block ends well."""
    if not target.parent.is_dir():
        raise GraftError(f"cannot write {target}: the folder {target.parent} does not exist")
    real = Path(os.path.realpath(target))
    if real.exists() and not real.is_dir():
        raise GraftError(f"cannot write {target}: it is a file; name a folder")
    if os.path.ismount(real) or Path.cwd().is_relative_to(real):
        raise GraftError(f"cannot put a new folder in the place of {target}, which is in use; name one inside it")
    new, old = (real.with_name(f".{real.name[:200]}.{word}{TEMPORARY_SUFFIX}") for word in ("onnxgraft", "replaced"))
    try:
        with Staging(real).alone():
            _settle(real, new, old)  # after a writer that was killed
            try:
                require_replaceable()
                new.mkdir()
                yield new
                require_replaceable()
                if real.exists():
                    shutil.copymode(real, new)
                    real.rename(old)
                new.rename(real)
            finally:
                _settle(real, new, old)
    except OSError as error:
        place = f" ({error.filename})" if error.filename and str(new) not in str(error.filename) else ""
        raise GraftError(f"cannot write {target}: {error.strerror or error}{place}") from error


def _settle(target: Path, new: Path, old: Path) -> None:
    if old.exists() and not target.exists():
        old.rename(target)
    for folder in (new, old):
        shutil.rmtree(folder, ignore_errors=True)
