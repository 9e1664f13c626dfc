"""The CPU's GEMM, GEMV and tensor contraction kernels, and the choice among them."""
