"""Optimizers and schedules, in PyTorch's spelling."""
