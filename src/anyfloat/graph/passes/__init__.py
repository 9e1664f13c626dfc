"""Each pass is a function of a graph, and takes time in proportion to its size."""
