"""What a network computes, whatever its generation: vectors as functions of time."""
