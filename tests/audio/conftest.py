import numpy as np
import pytest

from tests.audio import references


@pytest.fixture(scope="session")
def expected():
    return dict(np.load(references.FILE))
