"""The only exceptions that rules, shape rules and kernels raise on purpose. Any other is a bug, and is not caught."""


class Unknown(LookupError):  # noqa: N818
    """A fact was asked for that we do not have. A rule that meets this does not apply."""


class Malformed(Unknown):
    """A node's operands do not fit its operator. A runtime may still have a way to run it, so it is left as it is."""


class Impossible(ValueError):  # noqa: N818
    """The sizes are such that a node fails whenever it is run."""


def well_formed(condition: object, defect: str) -> None:
    if not condition:
        raise Malformed(defect)
