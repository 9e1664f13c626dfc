"""`jit` captures a function's launches and replays them."""
