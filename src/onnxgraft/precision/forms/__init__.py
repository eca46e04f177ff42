"""The forms that a layer can take, one file each. A target names those that it takes."""

from onnxgraft.precision.forms.blocks import Blocks
from onnxgraft.precision.forms.by_row import ByRow
from onnxgraft.precision.forms.by_tensor import ByTensor
from onnxgraft.precision.forms.calibrated import Calibrated
from onnxgraft.precision.forms.half_weights import HalfWeights
from onnxgraft.precision.forms.outliers import Outliers
from onnxgraft.precision.forms.rotated import Rotated
from onnxgraft.precision.forms.weights import Int4Weights, Int8Weights

_BLOCKS = Blocks(4, 128), Blocks(4, 64), Blocks(4, 32), Blocks(8, 64), Blocks(8, 32)
_WEIGHTS = Int4Weights(128), Int4Weights(64), Int4Weights(32), Int8Weights(), HalfWeights()
_ALL = *_BLOCKS, Calibrated(), ByTensor(), Outliers(), ByRow(), Rotated(), *_WEIGHTS
FORMS = {form.name: form for form in _ALL}
