"""What the schedules of a contraction share, on every kind of machine."""
