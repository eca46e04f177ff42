"""Work on a whole model, in place: optimising, cutting, merging, changing the interface."""
