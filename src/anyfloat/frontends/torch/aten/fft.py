"""Fourier transforms."""

from anyfloat import fft
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Ints
from anyfloat.frontends.torch.aten.table import op

#: ATen's numbers for no scaling, for 1 / sqrt(n) and for 1 / n, as the `norm` of a forward transform.
_NORMS = ("backward", "ortho", "forward")


@op("_fft_r2c")
def fft_r2c(self: Tensor, dim: Ints, normalization: int, onesided: bool) -> Tensor:
    return (fft.rfftn if onesided else fft.fftn)(self, None, tuple(dim), _NORMS[normalization])


@op("_fft_c2r")
def fft_c2r(self: Tensor, dim: Ints, normalization: int, last_dim_size: int) -> Tensor:
    sizes = [*[self.shape[axis] for axis in dim[:-1]], last_dim_size]
    return fft.irfftn(self, sizes, tuple(dim), _NORMS[2 - normalization])


@op("_fft_c2c")
def fft_c2c(self: Tensor, dim: Ints, normalization: int, forward: bool) -> Tensor:
    if forward:
        return fft.fftn(self, None, tuple(dim), _NORMS[normalization])
    return fft.ifftn(self, None, tuple(dim), _NORMS[2 - normalization])
