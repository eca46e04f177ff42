"""What a conversion is asked to do."""

import dataclasses
from pathlib import Path

from onnxgraft.errors import GraftError

FRAMES_PER_CHUNK = 50
MIN_CHUNK_SIZE = 100
MAX_FRAMES = 1_000_000


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `convert`. One that has its default was not given."""

    frame_subsampling_factor: int | None = None
    output_node: str | None = None
    use_priors: bool | None = None
    divide_by_priors: bool = False
    apply_log: bool = False
    no_softmax: bool = False
    feature_transform: Path | None = None
    class_frame_counts: Path | None = None
    xvector: bool = False
    min_chunk_size: int | None = None
    streaming: bool = False
    frames_per_chunk: int | None = None
    int8: bool = False
    reduce_range: bool = True
    lengths: bool = False

    def __post_init__(self) -> None:
        for name, least in {"frame_subsampling_factor": 1, "min_chunk_size": 0, "frames_per_chunk": 1}.items():
            number = getattr(self, name)
            if number is not None and not (hasattr(number, "__index__") and least <= number <= MAX_FRAMES):
                raise GraftError(f"{flag(name)} must be a whole number from {least} to {MAX_FRAMES:,}, not {number!r}")
        given = self.given()
        for name, base in {
            "min_chunk_size": "xvector",
            "frames_per_chunk": "streaming",
        }.items():
            if name in given and base not in given:
                raise GraftError(f"{flag(name)} applies only with {flag(base)}")
        if self.lengths and self.streaming:
            raise GraftError("--lengths is for batches of whole utterances, and does not go with --streaming")
        if self.xvector and (self.use_priors or self.frame_subsampling_factor not in (None, 1)):
            raise GraftError("--xvector gives one vector, to which neither priors nor subsampling apply")

    def given(self) -> list[str]:
        names = [field.name for field in dataclasses.fields(self) if getattr(self, field.name) is not field.default]
        return [name for name in names if name != "use_priors" or self.use_priors]
