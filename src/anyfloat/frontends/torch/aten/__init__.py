"""PyTorch's ATen ops, written with anyfloat's. Nothing here imports PyTorch.

`OPS` has a function for each overload, under a name such as `"aten.add.Tensor"`. It takes the arguments of
the overload's schema, with anyfloat's tensors, formats and devices, and without `layout`, `memory_format`
and `pin_memory`. `PRESERVED` names the overloads that are better run whole than decomposed.

- No function writes into an operand, but a result may be an operand or a view of one, even from `clone`.
- A result has PyTorch's values, in a format of anyfloat's choice. The caller casts it to the graph's dtype.
- An entry of a tuple may be a thunk, which the caller runs only if the graph reads that result.
  It is None where ATen gives an undefined tensor.
- The overloads in `STRIDED` speak of PyTorch's memory, whose layout a tensor here does not keep. They take
  the keyword `recorded=(strides, storage_offset)` for their first operand, which is row-major by default.
"""

from anyfloat.frontends.torch.aten import (  # noqa: F401 (each module fills the table)
    activations,
    attention,
    bags,
    checks,
    convolution,
    creation,
    distances,
    dropout,
    elementwise,
    fft,
    grid_sampling,
    grouped,
    indexing,
    linalg,
    losses,
    norms,
    pooling,
    products,
    random,
    reductions,
    scans,
    scatters,
    sorting,
    strides,
    upsampling,
    views,
)
from anyfloat.frontends.torch.aten.strides import STRIDED
from anyfloat.frontends.torch.aten.table import OPS, PRESERVED_NAMES

PRESERVED: tuple[str, ...] = tuple(PRESERVED_NAMES)

__all__ = ["OPS", "PRESERVED", "STRIDED"]
