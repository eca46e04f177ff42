"""Converting models between opsets, one version of one operator at a time."""

from onnxgraft.opsets import down, up  # noqa: F401
from onnxgraft.opsets.conversion import CONVERTIBLE_DOMAINS, convert

__all__ = ["CONVERTIBLE_DOMAINS", "convert"]
