"""From scores to words: decoding graphs, the search, and where utterances and words end."""
