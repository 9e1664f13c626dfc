"""Reading and writing parts of a tensor: slices, gathers and scatters."""
