"""Which formats an op rounds its operands, accumulator, result and gradient to."""
