"""Reading NumPy's files."""

import tokenize
import zipfile
import zlib

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array


def read_npy(path: str) -> Array:
    try:
        # A map checks the size that the header claims against that of the file.
        return np.array(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror}") from None
    except (ValueError, OverflowError, SyntaxError, TypeError, tokenize.TokenError):
        raise GraftError(f"{path}: not a whole .npy file of numbers; write one with numpy.save") from None


def read_npz(path: str) -> dict[str, Array]:
    try:
        with np.load(path) as arrays:
            # A member that is no array comes as bytes, which have no view.
            return {name: array.view() for name, array in arrays.items()}
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror or error}") from None
    except MemoryError:
        raise GraftError(f"{path}: its arrays do not fit in memory, or it is damaged") from None
    except (ValueError, TypeError, AttributeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise GraftError(f"{path}: not an .npz file of arrays; write one with numpy.savez(path, name=array)") from None
