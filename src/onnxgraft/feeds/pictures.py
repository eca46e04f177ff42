"""Pictures: from a file to the pixels that a model takes."""

import re
import warnings
from typing import Any

import numpy as np

from onnxgraft.audio.preprocessors import CONFIG_NAME
from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.picture_settings import PictureSettings
from onnxgraft.interface.inputs import required_inputs
from onnxgraft.interface.state import pairs_of_state
from onnxgraft.io.settings import file_near, where_sought
from onnxgraft.ir import Array, DType, Value
from onnxgraft.model import Model
from onnxgraft.runtime.session import optional_module

_MODES, _MASK = {1: "L", 3: "RGB", 4: "RGBA"}, "pixel_mask"


def _channel_axis(value: Value) -> int | None:
    """From the end: -3 or -1. Exporters that leave every size open have the channels first."""
    if value.dtype is None or not (value.dtype.is_float or value.dtype == DType.UINT8) or value.shape is None:
        return None
    counts = (3, 4, 1) if value.rank == 4 else (3, 4) if value.rank == 3 else ()
    found = (axis for count in counts for axis in (-3, -1) if value.shape[axis] == count)
    is_open = value.rank == 4 and not isinstance(value.shape[1], int)
    return next(found, (-1 if "channel" in str(value.shape[-1]) else -3) if is_open else None)


def picture_input(model: Model) -> Value | None:
    """A cache or a mask may have the same shape."""
    state = pairs_of_state(model).values()
    others = (x for x in required_inputs(model) if x.name not in state and not re.search("^past|mask", x.name))
    return next(filter(_channel_axis, others), None)


class Viewer:
    """From a picture's file to the inputs of a model. A fixed batch gets it in each row."""

    def __init__(self, model: Model) -> None:
        value = picture_input(model)
        assert value
        self._value, self._has_warned = value, False
        self._mask = next((x for x in required_inputs(model) if x.name == _MASK), None)
        sizes = [size if isinstance(size, int) else None for size in value.dims]
        self._is_first = _channel_axis(value) == -3
        channels, (height, width) = sizes.pop(-3 if self._is_first else -1), sizes[-2:]
        self._size, self._batch = (width, height), [size or 1 for size in sizes[:-2]]
        self._is_raw, path = value.dtype == DType.UINT8, file_near(model.origin, CONFIG_NAME)
        if not (path or self._is_raw):
            raise GraftError(
                f"nothing says how to scale pictures for {value.name!r}: {where_sought(model.origin, CONFIG_NAME)}. "
                "Put the model's there, or save what your program gives the model with `onnxgraft record`"
            )
        self._settings = PictureSettings(path) if path and (not self._is_raw or width or height) else None
        stated = self._settings.channels if self._settings and not self._is_raw else None
        if channels and stated not in (None, 1, channels):
            raise GraftError(f"{path} is for {stated} channels, but the input {value.name!r} is {value.known}")
        self._mode = _MODES[channels or stated or 3]

    def inputs(self, path: str) -> dict[str, Array]:
        pixels = np.atleast_3d(self._framed(_upright(path, self._mode)))
        height, width = pixels.shape[:2]
        pixels = self._settings.scaled(pixels) if self._settings and not self._is_raw else pixels
        pixels = pixels.transpose(2, 0, 1) if self._is_first else pixels
        found = {self._value.name: np.ascontiguousarray(np.tile(pixels, (*self._batch, 1, 1, 1)))}
        if self._mask and self._mask.dtype:
            usual = (*self._batch, height, width)
            sizes = [x if isinstance(x, int) else y for x, y in zip(self._mask.shape or usual, usual, strict=False)]
            found[_MASK] = np.ones(sizes, self._mask.dtype.numpy)
        return found

    def _framed(self, picture: Any) -> Any:
        fitted = tuple(wanted or size for wanted, size in zip(self._size, picture.size, strict=True))
        if self._is_raw and fitted == picture.size:
            return picture
        if self._settings:
            return self._settings.framed(picture)
        if not self._has_warned:
            self._has_warned = True
            message = f"pictures are stretched to fit {self._value.known}; a {CONFIG_NAME} can have them cropped"
            warnings.warn(message, GraftWarning, stacklevel=1)
        return picture.resize(fitted)


def _upright(path: str, mode: str) -> Any:
    image, operations = (optional_module(f"PIL.{name}", "pillow") for name in ("Image", "ImageOps"))
    try:
        with warnings.catch_warnings(action="ignore"), image.open(path) as stored:
            picture = operations.exif_transpose(stored)
            # Converting would cut 16 bits and floats off at 255.
            if picture.mode[0] in "IF":
                levels = np.nan_to_num(np.asarray(picture, np.float32))
                white = 1 if picture.mode == "F" and levels.max() <= 1 else 255
                white = 65535 if "16" in picture.mode or levels.max() > 255 else white
                picture = image.fromarray(np.rint(levels * (255 / white)).clip(0, 255).astype(np.uint8))
            return picture.convert(mode)
    except image.UnidentifiedImageError:
        raise GraftError("it cannot be read as a picture; use JPEG, PNG, WebP, AVIF, GIF, BMP or TIFF") from None
    except (OSError, ValueError, SyntaxError, image.DecompressionBombError) as error:
        raise GraftError(f"it cannot be read as a picture: {getattr(error, 'strerror', None) or error}") from None
