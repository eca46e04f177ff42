"""The JSON files that lie beside a model."""

import json
from pathlib import Path
from typing import Any

from onnxgraft.errors import GraftError
from onnxgraft.io.signatures import HEAD_BYTES, describe_lookalike


def read_settings(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        settings = json.loads(data)
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise GraftError(f"{path}: this is no JSON: {describe_lookalike(data[:HEAD_BYTES]) or error}") from None
    if not isinstance(settings, dict):
        raise GraftError(f"{path}: it holds no settings by name")
    return settings


def file_near(model: Path | None, name: str) -> Path | None:
    """In the model's folder or, as on the Hugging Face hub, in the one above."""
    return next((folder / name for folder in model.parents[:2] if (folder / name).exists()), None) if model else None


def settings_in(folder: Path, name: str) -> dict[str, Any]:
    """None at all, if there is no such file."""
    return read_settings(folder / name) if (folder / name).exists() else {}


def where_sought(model: Path | None, name: str) -> str:
    if model is None:
        return f"{name} is sought beside the model's file, and this model has none: open it with onnxgraft.load(path)"
    return f"there is no {name} in {model.parent} or the folder above"
