"""What a model's inputs and outputs mean: sound, lengths, state, probabilities."""
