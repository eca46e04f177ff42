"""The options of Kaldi's online decoder, as a Vosk folder's `model.conf` gives them."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from onnxgraft.audio import conf
from onnxgraft.audio.kaldi_options import COMMON
from onnxgraft.errors import GraftError, did_you_mean


class Pruning(NamedTuple):
    beam: float = 16.0
    max_active: int = 2**31 - 1
    min_active: int = 200
    beam_delta: float = 0.5


class Scoring(NamedTuple):
    acoustic_scale: float = 0.1
    frames_per_chunk: int | None = None


class Endpoint(NamedTuple):
    """A rule by which an utterance ends. Times are in seconds."""

    must_contain_nonsilence: bool = True
    min_trailing_silence: float = 1.0
    max_relative_cost: float = math.inf
    min_utterance_length: float = 0.0

    def holds(self, length: float, silence: float, cost_of_ending: float) -> bool:
        is_long = length >= self.min_utterance_length and silence >= self.min_trailing_silence
        return (
            is_long
            and cost_of_ending <= self.max_relative_cost
            and (length > silence or not self.must_contain_nonsilence)
        )


_ENDPOINTS = (
    Endpoint(False, 5.0),
    Endpoint(True, 0.5, 2.0),
    Endpoint(True, 1.0, 8.0),
    Endpoint(True, 2.0),
    Endpoint(False, 0.0, min_utterance_length=20.0),
)
# What Vosk takes for a folder without a model.conf.
USUAL = tuple(conf.keywords({"beam": 13, "max_active": 7000, "acoustic_scale": 1}))
# The other options that Vosk takes: those of lattices and of running the network.
_UNUSED = (
    "computation.debug debug_computation delta determinize_lattice determinize_max_active determinize_max_delay "
    "determinize_min_chunk_size extra_left_context_initial frame_subsampling_factor hash_ratio lattice_beam max_mem "
    "memory_pool_links_block_size memory_pool_tokens_block_size minimize phone_determinize prune_interval "
    "word_determinize"
).split()
_SILENCE_PHONES = "endpoint.silence_phones"
_Options = TypeVar("_Options", Pruning, Scoring, Endpoint)


class Settings(NamedTuple):
    pruning: Pruning
    scoring: Scoring
    endpoints: tuple[Endpoint, ...]
    silence_phones: tuple[int, ...]

    @classmethod
    def of(cls, given: Iterable[conf.Setting]) -> "Settings":
        given = list(given)
        _require_known(given)
        pruning, scoring = _changed(Pruning(), given), _changed(Scoring(), given)
        for name, value in (pruning._asdict() | scoring._asdict()).items():
            if value is not None and value <= 0 and (name, value) != ("min_active", 0):
                raise GraftError(f"--{name.replace('_', '-')} must be above 0, not {value:g}")
        rules = tuple(_changed(rule, given, f"endpoint.rule{number}.") for number, rule in enumerate(_ENDPOINTS, 1))
        phones = [_phones(setting) for setting in given if setting.key == _SILENCE_PHONES]
        pruning = pruning._replace(min_active=min(pruning.min_active, pruning.max_active))
        return cls(pruning, scoring, rules, phones[-1] if phones else ())


def _require_known(given: list[conf.Setting]) -> None:
    rules = (f"endpoint.rule{number}.{name}" for number, _ in enumerate(_ENDPOINTS, 1) for name in Endpoint._fields)
    known = [*Pruning._fields, *Scoring._fields, *rules, _SILENCE_PHONES, *_UNUSED, *COMMON]
    for setting in given:
        if setting.key not in known and not setting.key.startswith("optimization."):
            name, flags = setting.name[:60], [f"--{key.replace('_', '-')}" for key in known]
            hint = "; write it as --name=value" if len(name.split()) > 1 else did_you_mean(name, flags)
            raise GraftError(f"{setting.place}there is no option {name!r}{hint}")


def _changed(options: _Options, given: list[conf.Setting], prefix: str = "") -> _Options:
    keys = {prefix + name: f"--{name.replace('_', '-')}" for name in options._fields}
    latest = {setting.key: setting._replace(name=keys[setting.key]) for setting in given if setting.key in keys}
    unlimited = [setting for setting in latest.values() if _lifts_limit(setting, options)]
    arguments = conf.arguments_for(type(options), (setting for setting in latest.values() if setting not in unlimited))
    arguments.update({setting.key: math.inf for setting in unlimited})
    return options._replace(**arguments)


def _lifts_limit(setting: conf.Setting, options: _Options) -> bool:
    """Infinity is Kaldi's way to say that there is no limit on a cost or a time."""
    is_limit = isinstance(getattr(options, setting.key), float) and setting.key != "acoustic_scale"
    return is_limit and bool(re.fullmatch(r"(?i)\+?inf(inity)?", str(setting.value)))


def _phones(setting: conf.Setting) -> tuple[int, ...]:
    if not re.fullmatch(r"([0-9]{1,9}(:[0-9]{1,9})*)?", text := str(setting.value)):
        raise GraftError(f"{setting.place}{setting.name} needs numbers of phones, such as 1:2:3, not {text[:60]!r}")
    return tuple(map(int, filter(None, text.split(":"))))
