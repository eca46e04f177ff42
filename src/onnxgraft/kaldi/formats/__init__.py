"""The files of Kaldi's three generations of network, and the signals that they stand for."""
