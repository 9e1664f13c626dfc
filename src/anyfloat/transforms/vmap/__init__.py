"""`vmap`: a function of one example, run on a whole batch in each launch."""
