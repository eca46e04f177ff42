"""A model on sound, arrays or Kaldi's tables: reading the inputs, running it, and writing the results."""
