"""A function in each format: every op that it runs, and every float array that it makes or finds."""
