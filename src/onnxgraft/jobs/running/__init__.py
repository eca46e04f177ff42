"""The work of `run` and `transcribe`: a model on sound, arrays or tables, and the files of its results."""
