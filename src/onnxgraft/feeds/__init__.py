"""From what users have to a model's inputs: one reader for each kind of file, and one check."""
