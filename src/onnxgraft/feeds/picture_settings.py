"""The image processors of transformers, from their `preprocessor_config.json`."""

import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxgraft.errors import GraftError, about
from onnxgraft.io.settings import read_settings
from onnxgraft.ir import Array

# A width and a height, as Pillow has them.
Size: TypeAlias = tuple[int, int]

_LARGEST_SIDE, _BICUBIC, _FILTERS = 2**14, 3, range(6)
# From this size on, ConvNeXt's processor stretches a picture, and does not crop it.
_STRETCHED = 384
_COMMON: dict[str, Any] = {
    "do_resize": True,
    "size": 224,
    "resample": 2,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}


class _Family(NamedTuple):
    """The settings that it takes besides the common ones, or in which its defaults differ."""

    defaults: dict[str, Any]
    # Whether a plain number for `size` is the shortest edge, and not the side of a square.
    keeps_shape: bool = False
    # The steps that it does not have, whatever the file says.
    lacks: str = ""


_FAMILIES = {
    name: family
    for names, family in {
        "ViT": _Family({}, lacks="do_center_crop"),
        "Siglip": _Family({"resample": _BICUBIC}, lacks="do_center_crop"),
        "Blip": _Family({"size": 384, "resample": _BICUBIC, **_OPENAI}, lacks="do_center_crop do_pad size_divisor"),
        "Segformer": _Family({"size": 512, **_IMAGENET}, lacks="do_center_crop"),
        "DeiT Beit": _Family({"size": 256, "resample": _BICUBIC, "do_center_crop": True}),
        "ConvNext": _Family({"size": 384, "crop_pct": 0.875}, True, "do_center_crop"),
        "Bit CLIP ChineseCLIP": _Family({"resample": _BICUBIC, "do_center_crop": True, **_OPENAI}, True),
        "MobileNetV1 MobileNetV2": _Family({"size": 256, "do_center_crop": True}, True),
        "MobileViT": _Family(
            {"do_center_crop": True, "crop_size": 256, "do_flip_channel_order": True},
            True,
            "do_normalize do_flip_channels",
        ),
        "Detr ConditionalDetr DeformableDetr": _Family(
            {"size": 800, "max_size": 1333, **_IMAGENET}, True, "do_center_crop do_pad"
        ),
        "RTDetr": _Family({"size": 640, "do_normalize": False, **_IMAGENET}, lacks="do_center_crop"),
    }.items()
    for name in names.split()
}
# They are about labels, about batches, or about who saved the file.
_WITHOUT_EFFECT = (
    "do_convert_annotations do_convert_rgb do_reduce_labels reduce_labels format processor_class transformers_version "
    "data_format default_to_square return_tensors"
).split()


class PictureSettings:
    def __init__(self, path: Path) -> None:
        given = {key: value for key, value in read_settings(path).items() if key[:1] != "_"}
        # A step that is null is off. Any other setting then has its default.
        given = {key: value or False for key, value in given.items() if key[:3] == "do_"} | {
            key: value for key, value in given.items() if value is not None
        }
        with about(path):
            for key in (key for key in given if key.startswith("do_") and given[key] not in (True, False)):
                raise GraftError(f"the setting {key:.60} must be true or false, not {given[key]!r:.60}")
            family = _family(given)
            self._settings = _COMMON | family.defaults | given | dict.fromkeys(family.lacks.split(), False)
            idle = {*_WITHOUT_EFFECT, *family.lacks.split()}
            for key in (key for key in given if given[key] and key not in {*_COMMON, *family.defaults, *idle}):
                raise GraftError(f"we would not honour the setting {key!r:.60}; use `onnxgraft record`")
            self._crop = self._size("crop_size", keeps_shape=False) if self._settings["do_center_crop"] else None
            self._resize = self._size("size", family.keeps_shape) if self._settings["do_resize"] else None
            self._share = self._number("crop_pct", 0.01, 1) if "crop_pct" in family.defaults else None
            self._longest = self._longest_edge("max_size" in family.defaults)
            if self._settings["resample"] not in _FILTERS or isinstance(self._crop, int):
                raise self._bad("crop_size" if isinstance(self._crop, int) else "resample")
            self._factor = self._number("rescale_factor", 1e-9, 1e9) if self._settings["do_rescale"] else 1
            self._mean, self._spread = self._by_channel("image_mean", 0), self._by_channel("image_std", 1)
            if not self._spread.all() or 1 != len(self._mean) != len(self._spread) != 1:
                raise self._bad("image_std")
        is_stated = self._settings["do_normalize"] and isinstance(self._settings["image_mean"], list)
        self.channels = max(len(self._mean), len(self._spread)) if is_stated else None

    def _bad(self, key: str) -> GraftError:
        return GraftError(f"the setting {key} cannot be {self._settings[key]!r:.80}")

    def _number(self, key: str, least: float, most: float) -> float:
        if type(number := self._settings[key]) not in (int, float) or not least <= number <= most:
            raise self._bad(key)
        return float(number)

    def _by_channel(self, key: str, idle: int) -> Array:
        given = self._settings[key] if self._settings["do_normalize"] else idle
        numbers = given if isinstance(given, list) else [given]
        if len(numbers) not in (1, 3, 4) or not all(type(x) in (int, float) and abs(x) < 1e30 for x in numbers):
            raise self._bad(key)
        return np.array(numbers, np.float32)

    def _size(self, key: str, keeps_shape: bool) -> Size | int:
        """A number is the shortest edge."""
        size: Any
        match self._settings[key]:
            case int(side):
                size = side if keeps_shape else (side, side)
            case [height, width] | {"height": height, "width": width}:
                size = width, height
            case {"shortest_edge": size}:
                pass
            case _:
                raise self._bad(key)
        if not all(
            type(side) is int and 0 < side <= _LARGEST_SIDE for side in (size if type(size) is tuple else [size])
        ):
            raise self._bad(key)
        found: Size | int = size
        return found

    def _longest_edge(self, is_taken: bool) -> float | None:
        size = self._settings["size"]
        if isinstance(size, dict):
            self._settings["max_size"] = size.get("longest_edge")
            if self._settings["max_size"] and not is_taken:
                raise self._bad("size")
        return self._number("max_size", 1, _LARGEST_SIDE) if is_taken and self._settings["max_size"] else None

    def framed(self, picture: Any) -> Any:
        """Resized and cropped."""
        size, crop = self._resize, self._crop
        if isinstance(size, int) and self._share:
            size, crop = ((size, size), None) if size >= _STRETCHED else (int(size / self._share), (size, size))
        if size:
            size = _in_proportion(picture.size, size, self._longest) if isinstance(size, int) else size
            picture = picture.resize(size, self._settings["resample"])
        if isinstance(crop, tuple):
            left, top = ((whole - part) // 2 for whole, part in zip(picture.size, crop, strict=True))
            picture = picture.crop((left, top, left + crop[0], top + crop[1]))
        return picture

    def scaled(self, pixels: Array) -> Array:
        """The channels are last."""
        levels = ((pixels.astype(np.float64) * self._factor).astype(np.float32) - self._mean) / self._spread
        return np.asarray(levels[..., ::-1] if self._settings.get("do_flip_channel_order") else levels)


def _family(given: dict[str, Any]) -> _Family:
    """Takes the processor's name out of the settings."""
    old, new = given.pop("feature_extractor_type", None), given.pop("image_processor_type", None)
    if kind := new or old:
        if not (family := _FAMILIES.get(re.sub("ImageProcessor(Fast)?|FeatureExtractor", "", str(kind)))):
            known = f"we prepare pictures as {', '.join(sorted(_FAMILIES))} do"
            raise GraftError(f"its processor is {kind!r:.60}, and {known}; use `onnxgraft record`")
        return family
    # With no name, there are no defaults to rely on.
    wanted = ["size"] * bool(given.get("do_resize", True))
    wanted += ["image_mean", "image_std"] * bool(given.get("do_normalize", True))
    for key in (key for key in wanted if key not in given):
        raise GraftError(f"it names no image processor, and has no setting {key!r}")
    if given.get("do_center_crop") and isinstance(given.get("size"), int):
        raise GraftError('it names no image processor, so write its size as {"shortest_edge": N} or with a height')
    return _FAMILIES["ConvNext"] if "crop_pct" in given else _Family({})


def _in_proportion(size: Size, shortest: int, longest: float | None) -> Size:
    short, long = sorted(size)
    exact = longest * short / long if longest and long / short * shortest > longest else shortest
    sides = (short, long) if short == round(exact) else (max(round(exact), 1), int(exact * long / short))
    return sides if size[0] <= size[1] else (sides[1], sides[0])
