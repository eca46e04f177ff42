"""Running a model to learn about it: the reference run, a measure for each kind of output, tracing, profiling."""
