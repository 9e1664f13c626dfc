"""The same work in NumPy with ml_dtypes, PyTorch, and JAX under `jit`. Each allocates its output."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl
import torch

from anyfloat.formats import numpy_dtype

jax.config.update("jax_enable_x64", True)
VERSIONS = {"NumPy": np.__version__, "PyTorch": torch.__version__, "JAX": jax.__version__}


def set_threads(count):
    """JAX has no such setting, and follows the process's affinity."""
    torch.set_num_threads(count)
    threadpoolctl.threadpool_limits(count)


def _numpy(op, arrays, dtype):
    if op == "cast":
        return lambda: arrays[0].astype(dtype)
    function = getattr(np, op)
    return lambda: function(*arrays)


def _torch(op, arrays, dtype):
    def convert(array):
        bits = np.array(array.T if array.flags.f_contiguous else array).view(np.uint8)
        tensor = torch.from_numpy(bits).view(getattr(torch, array.dtype.name)).clone()
        return tensor.T if array.ndim == 2 and array.flags.f_contiguous else tensor

    tensors = [convert(array) for array in arrays]
    if op == "cast":
        wanted = getattr(torch, dtype.name)
        return lambda: tensors[0].to(wanted)
    if op == "add":
        first, second = tensors
        return lambda: first + second
    function = getattr(torch, op)
    return lambda: function(*tensors)


def _jax(op, arrays, dtype):
    """JAX has no strided arrays, so a transposed operand is transposed inside the compiled function."""
    flipped = [array.ndim == 2 and array.flags.f_contiguous for array in arrays]
    inputs = [jnp.array(array.T if flip else array) for array, flip in zip(arrays, flipped, strict=True)]
    function = (lambda x: x.astype(dtype)) if op == "cast" else getattr(jnp, op)
    compiled = jax.jit(
        lambda *xs: function(*(x.T if flip else x for x, flip in zip(xs, flipped, strict=True)))
    )
    return lambda: compiled(*inputs).block_until_ready()


_PEERS = {"NumPy": _numpy, "PyTorch": _torch, "JAX": _jax}


def contenders(op, tensors, format, *, without=()):
    """A function for each peer that has the op in the format. `cast` converts to it."""
    dtype = numpy_dtype(format)
    found = {}
    if dtype is None:
        return found
    for name, prepare in _PEERS.items():
        if name not in without:
            try:
                with warnings.catch_warnings(action="ignore"):
                    function = prepare(op, [tensor.numpy() for tensor in tensors], dtype)
                    function()
            except (AttributeError, NotImplementedError, RuntimeError, TypeError, ValueError):
                continue
            found[name] = function
    return found
