"""Reading checkpoints that other programs have quantized. `layouts.assembled` is the way in."""
