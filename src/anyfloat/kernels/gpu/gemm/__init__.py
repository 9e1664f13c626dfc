"""The GPU's GEMM and GEMV kernels, and the choice among them."""
