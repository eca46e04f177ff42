"""The models on which optimisers are measured."""
