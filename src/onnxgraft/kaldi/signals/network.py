"""A network that is ready to compile."""

import dataclasses
import enum

from onnxgraft.kaldi.signals.kinds import ClampedSplice, Select, Signal, offset_of, walk


class Scores(enum.StrEnum):
    """What an output holds. Likelihoods are probabilities over their priors."""

    PROBABILITIES = enum.auto()
    LOG_PROBABILITIES = enum.auto()
    LIKELIHOODS = enum.auto()
    LOG_LIKELIHOODS = enum.auto()
    OTHER = enum.auto()

    @classmethod
    def of(cls, *, logarithms: bool, less_log_priors: bool) -> "Scores":
        if less_log_priors:
            return cls.LOG_LIKELIHOODS if logarithms else cls.OTHER
        return cls.LOG_PROBABILITIES if logarithms else cls.PROBABILITIES


@dataclasses.dataclass(frozen=True, kw_only=True)
class Network:
    generation: str
    output: Signal
    output_name: str = "output"
    scores: Scores
    input_dim: int
    ivector_dim: int | None = None
    # The frames to the left and right that an output depends on.
    context: tuple[int, int]
    # The frames beyond the utterance at which the input counts as available.
    padding: tuple[int, int] = (0, 0)
    # Kaldi makes chunks a multiple of this.
    modulus: int = 1


def spliced_context(output: Signal) -> tuple[int, int]:
    """How far the splices of a network reach to the left and right, its recurrences aside."""
    reach: dict[Signal, tuple[int, int]] = {}
    for signal in walk(output):
        sources = () if isinstance(signal, Select) else signal.operands
        left, right = (max((reach.get(x, (0, 0))[side] for x in sources), default=0) for side in (0, 1))
        offsets = signal.offsets if isinstance(signal, ClampedSplice) else [offset_of(signal)]
        reach[signal] = left - min(offsets), right + max(offsets)
    return max(reach[output][0], 0), max(reach[output][1], 0)
