"""anyfloat as autoray sees it. Names that are not defined here are anyfloat's own, or NumPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.foreign import Array
from anyfloat.core.tensor import Tensor
from anyfloat.formats import FormatLike, arithmetic_format
from anyfloat.frontends.autoray.lookup import find
from anyfloat.frontends.numpy.operands import as_tensor
from anyfloat.process.interrupts import imported
from anyfloat.runtime.devices import DeviceLike
from anyfloat.transforms.pytree import tensors_in


def __getattr__(name: str) -> Any:
    if name in ("fft", "linalg", "random", "scipy"):
        return imported(f"{__name__}.{name}")
    return find(af, np, name)


def asarray(a: Any, dtype: FormatLike | None = None, **options: Any) -> Tensor:
    """`anyfloat.asarray`, which here stacks nested lists of tensors, with their gradients."""
    return af.asarray(as_tensor(a, a) if tensors_in(a) else a, dtype, **options)


def array(
    object: Any, dtype: FormatLike | None = None, *, copy: bool | None = True, **options: Any
) -> Tensor:
    return asarray(object, dtype, copy=copy, **options)


def from_numpy(x: Array, dtype: FormatLike | None = None, device: DeviceLike = None) -> Tensor:
    return af.asarray(x, dtype, device=device)


def to_numpy(x: Tensor) -> Array:
    """The exact values in one of NumPy's own dtypes, since its generators and LAPACK take no others."""
    values = x.numpy()
    is_from_ml_dtypes = values.dtype.type.__module__ != "numpy"
    return values.astype(arithmetic_format(x.dtype).name) if is_from_ml_dtypes else values


def to_device(x: Tensor, device: DeviceLike) -> Tensor:
    return x if device is None else af.asarray(x, device=device)


def stop_gradient(x: Tensor) -> Tensor:
    return x.detach()


def complex(real: Any, imag: Any) -> Tensor:
    result: Tensor = af.add(real, imag * 1j)
    return result


def eye(N: int, M: int | None = None, k: int = 0, dtype: FormatLike | None = None, **options: Any) -> Tensor:
    return af.eye(N, M, k=k, dtype=dtype, **options)


def identity(n: int, dtype: FormatLike | None = None, **options: Any) -> Tensor:
    return af.eye(n, dtype=dtype, **options)


def indices(dimensions: Sequence[int], dtype: FormatLike = "int64", *, device: DeviceLike = None) -> Tensor:
    return af.asarray(np.indices(dimensions), dtype, device=device)


def asfortranarray(a: Any, dtype: FormatLike | None = None) -> Tensor:
    return af.ascontiguousarray(asarray(a, dtype).T).T
