"""Sums of products over labelled axes: `einsum`, its plans, and the functions that are cases of it."""
