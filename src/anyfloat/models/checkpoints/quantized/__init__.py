"""Reading checkpoints that other programs have quantised. `layouts.assembled` is the way in."""
