"""The CPU back end: kernels become LLVM IR, and llvmlite turns that into machine code."""
