import gzip
import io
import struct

import kaldiio
import numpy as np
import pytest

from onnxgraft import GraftError
from onnxgraft.io.kaldi import Reader, opened

MATRIX = np.random.default_rng(0).standard_normal((20, 5)).astype(np.float32)


def integer(number):
    return struct.pack("<bi", 4, number)


@pytest.mark.parametrize("compression", [None, 2, 3, 5])
def test_matrices_read_as_kaldiio_reads_them(compression):
    file = io.BytesIO()
    kaldiio.save_mat(file, MATRIX, compression_method=compression)
    got = Reader(file.getvalue()).matrix()
    file.seek(0)
    np.testing.assert_allclose(got, kaldiio.matio.read_kaldi(file), atol=1e-6)


@pytest.mark.parametrize("text", [b" [\n 1 2\n 3 4 ]\n", b"\xef\xbb\xbf[\r\n1 2 \r\n\r\n3 4]", b"[ 1 2; 3 4 ]"])
def test_text_matrices_as_editors_save_them(text):
    assert Reader(text).matrix().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("data", [b"[\n1\n2 3 ]", b"\0BDP " + integer(2) + struct.pack("<3d", 1, 2, 3)])
def test_symmetric_matrices_are_filled_in(data):
    assert Reader(data).symmetric_matrix().tolist() == [[1, 2], [2, 3]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\0BFM " + integer(2**31 - 1) + integer(2**31 - 1), "byte 15: the file is cut short or damaged"),
        (b"\0BFM " + integer(-1) + integer(1), "negative"),
        (b"[\n1 2\n3 ]", "line 3: the rows .* differ"),
        (b"[ 1 two ]", "expected a number, found 'two'"),
        (b"[ 1 2", "never closed"),
        (gzip.compress(b"[ 1 2 ]")[:-9], "gzip file is damaged"),
        (gzip.compress(bytes(1 << 20)) * 70, "unpacks to more than"),
        (b"", "empty"),
    ],
    ids=range(8),
)
def test_bad_files_name_the_cause(tmp_path, data, message):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(GraftError, match=f"bad: .*{message}"), opened(tmp_path / "bad") as reader:
        reader.matrix()
