"""Running the examples of a page of the manual."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page, cli, failing=""):
    """Runs the Python blocks and our own commands in order, and returns how many there were.

    The command `failing` is shown with a fault.
    """
    names, count = {}, 0
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (DOCS / page).read_text("utf-8")):
        if language == "python":
            exec(code, names)
            count += 1
        for line in re.findall(r"(?m)^onnxgraft (.*)", code) if language == "sh" else ():
            outcome = cli(*shlex.split(line, comments=True))
            assert outcome.status == (line.split()[0] == failing), f"{line}: {outcome.err}"
            count += 1
    return count
