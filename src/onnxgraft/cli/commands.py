"""The commands, in the order of `--help`. Each is the function `command` of the module of that name."""

COMMANDS = tuple(
    "optimize quantize record adapt inspect compare profile merge extract kaldi features run transcribe "
    "compress expand show".split()
)
