"""The ways to make a language model small: in its file, and once it is loaded."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from onnxgraft.feeds.generation import Decoder
from onnxgraft.ir import Array
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms import FORMS
from onnxgraft.precision.forms.blocks import Blocks
from onnxgraft.precision.forms.by_row import ByRow
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.forms.weights import BLOCK, Int8Weights
from onnxgraft.precision.integers import IntegerNarrowing
from onnxgraft.precision.probing import Prober
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.search import Rung
from onnxgraft.precision.twin import Twin
from onnxgraft.targets import Target

_SHELVED_ROWS, _WORTH_OF_TIME = 8192, 0.05


class LanguageNarrowing(IntegerNarrowing):
    is_cheap_to_probe, _generates = False, True

    def _aim(self, to: str) -> tuple[Scheme, int, float]:
        return Scheme(4, (1, BLOCK), has_zero_point=True), _SHELVED_ROWS, _WORTH_OF_TIME

    def _form_names(self, to: str, target: Target) -> Sequence[str]:
        return target.compact_forms[to]

    def _rungs(self, fit: Fit, forms: Iterable[Form]) -> Iterator[Rung]:
        suited = [form for form in forms if not form.declines(fit)]
        for rung in super()._rungs(fit, suited or [FORMS[ByRow.name], FORMS[Int8Weights.name]]):
            form = FORMS.get(rung.form)
            yield rung._replace(growth=form.loaded_size(fit) - rung.size) if isinstance(form, Blocks) else rung

    def harms(self, writer: Decoder, texts: Sequence[list[int]], say: Callable[[str], None]) -> Array:
        """For each layer, the KL divergence if it alone takes its roughest form."""
        forms = {fit: form for fit, form in self._forms((0,) * len(self._fits)).items() if isinstance(form, Blocks)}

        def errors_of(fit: Fit) -> Array:
            rounded = self._encoder.encoded(fit, forms[fit].scheme(fit), forms[fit].equalizer(fit)).matrix()
            return np.asarray(rounded - np.concatenate(list(fit.layer.slabs())))

        harms = Prober(Twin(self._typed, self._base), list(forms), writer, texts).harms(errors_of, say)
        return np.asarray(np.nan_to_num([[harms.get(fit, 0.0)] for fit in self._fits], nan=1, posinf=1))
