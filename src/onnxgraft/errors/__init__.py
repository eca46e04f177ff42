"""What we raise and warn with."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class GraftError(Exception):
    """A refused input or request. The message names the cause and the way out."""


class GraftWarning(UserWarning):
    """The job was done, but the result may not be what was meant."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    closest = difflib.get_close_matches(word, list(dict.fromkeys(choices)), n=3, cutoff=0.4)
    return f"; did you mean {', '.join(map(repr, closest))}?" if closest else ""


def blame(error: Exception, kind: str, name: str, node: object) -> None:
    """Adds to the traceback of a bug where it lies, as in "in the rule 'drop-identity', at Identity node 'a'"."""
    error.add_note(f"in the {kind} {name!r}, at {node}")


@contextlib.contextmanager
def about(path: object) -> Iterator[None]:
    """Names the file in the errors of a job, which sees only the model."""
    try:
        yield
    except GraftError as error:
        error.args = (f"{path}: {error}",)
        raise
