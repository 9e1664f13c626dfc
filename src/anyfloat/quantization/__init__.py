"""Rounding weights by what they meet: error feedback from a Hessian, and the calibration that finds it."""
