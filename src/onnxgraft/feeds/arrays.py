"""NumPy's arrays: reading their files, and giving them another type."""

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, DType

_OBJECTS = "holds Python objects, as a list of unequal arrays does; save arrays of numbers or of strings"


def read_npy(path: str) -> Array:
    try:
        # A map checks the size that the header claims against that of the file.
        return np.array(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror}") from None
    except (ValueError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        if "Python objects" in str(error):
            raise GraftError(f"{path}: not a whole .npy file of numbers: it {_OBJECTS}") from None
        raise GraftError(f"{path}: not a whole .npy file of numbers; write one with numpy.save") from None


def read_npz(path: str) -> dict[str, Array]:
    try:
        with Path(path).open("rb") as file, np.load(file) as arrays:
            # A member that is no array comes as bytes, which have no view.
            return {name: array.view() for name, array in arrays.items()}
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror or error}") from None
    except MemoryError:
        raise GraftError(f"{path}: its arrays do not fit in memory, or it is damaged") from None
    except (EOFError, zipfile.BadZipFile, zlib.error, OverflowError, SyntaxError, tokenize.TokenError):
        raise GraftError(f"{path}: not an .npz file: it is cut short or damaged; write or copy it again") from None
    except (ValueError, TypeError, AttributeError, RuntimeError) as error:
        if "Object arrays" in str(error):
            raise GraftError(f"{path}: one of its arrays {_OBJECTS}") from None
        raise GraftError(f"{path}: not an .npz file of arrays; write one with numpy.savez(path, name=array)") from None


def out_of_range(array: Array, dtype: DType) -> Array:
    """The elements that would wrap round or overflow in this type. Rounding does not count."""
    if np.can_cast(array.dtype, dtype.numpy) or array.dtype.kind in "OSU" or dtype == DType.BOOL:
        return array.ravel()[:0]
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.numpy)
        if "INT" in dtype.name:
            is_lost = cast != (array if array.dtype.kind in "iub" else np.trunc(array))
        else:
            is_lost = np.isfinite(array) & ~np.isfinite(cast)
    return np.asarray(array[is_lost])
