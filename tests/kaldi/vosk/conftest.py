import functools

import numpy as np
import pytest

from onnxgraft import kaldi
from tests.kaldi.vosk import folders


@pytest.fixture(scope="session")
def expected():
    return dict(np.load(folders.CASES / "expected.npz"))


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """The model of a variant, converted once."""

    @functools.cache
    def convert(variant, **options):
        return kaldi.convert(folders.write_variant(variant, tmp_path_factory.mktemp("vosk") / variant), **options)

    return convert


@pytest.fixture
def folder(tmp_path):
    """A speech model to change."""
    return folders.write_variant("plain", tmp_path / "modèle de test")
