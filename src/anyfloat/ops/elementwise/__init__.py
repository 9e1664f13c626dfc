"""Ops in which each element of the result depends on the operands' elements in the same place."""
