"""Files made by hand, and tensors' bits read without any kernel."""

import ctypes
import io
import json
import math

import numpy as np
import pytest

import anyfloat as af
from anyfloat.core.tensor import wrap
from anyfloat.runtime.block_specs import block_spec
from anyfloat.runtime.devices import CPU

EXTENSIONS = (".safetensors", ".npz", ".npy")


def random_tensor(format, shape, seed=0):
    """Any codes at all, so NaNs have payloads. The bits after the last element are not zero."""
    format, count = af.dtype(format), math.prod(shape)
    data = np.random.default_rng(seed).integers(0, 256, (count // 8 + 1) * format.storage_bits, np.uint8)
    if format is af.bool:
        data &= 1
    return af.asarray(data).view(format)[:count].reshape(shape)


def random_blocks(format, shape, axis=-1):
    """Random codes and scales. Only the layout comes from `quantize`, so that few kernels are compiled."""
    spec = block_spec(format, shape, (axis,), CPU)
    sizes = zip(format.planes, spec.plane_sizes, strict=True)
    parts = [random_tensor(each.format, (count,), seed) for seed, (each, count) in enumerate(sizes)]
    return wrap(spec, sum((part._storages for part in parts), ()), sum((part._fields for part in parts), ()))


def bits(x):
    """A plain tensor's bits, lowest first along one more axis."""
    (storage,), (address, offset), width = x._storages, x._fields, x.dtype.storage_bits
    memory = np.frombuffer(ctypes.string_at(storage.address, storage.nbytes), np.uint8)
    index = np.full(x.shape, offset)
    for axis, positions in zip(x._spec.layout, np.indices(x.shape), strict=True):
        index = index + axis.stride * positions
    first = 8 * (address - storage.address) + index[..., None] * width
    return np.unpackbits(memory, bitorder="little")[first + np.arange(width)]


def planes(x):
    if not x.dtype.is_block:
        return [x]
    parts = (x.codes, x.scales, x.offsets, x.zero_points, x.tensor_scale)
    return [plane for part in parts if part is not None for plane in planes(part)]


def packed(x):
    """The bytes that a file should hold for a tensor."""
    return b"".join(np.packbits(bits(plane), bitorder="little").tobytes() for plane in planes(x))


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for got, wanted in zip(planes(actual), planes(expected), strict=True):
        np.testing.assert_array_equal(bits(got), bits(wanted), strict=True)


def save_one(path, x):
    af.save(path, x if path.suffix == ".npy" else {"x": x})


def load_one(path):
    return af.load(path) if path.suffix == ".npy" else af.load(path)["x"]


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def npy_bytes(array, **options):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, **options)
    return stream.getvalue()


def assert_refused(path, content, words):
    """Loading gives one short line that names the op, the file and the problem."""
    path.write_bytes(content)
    with pytest.raises(af.FileFormatError) as caught:
        af.load(path)
    message = str(caught.value)
    start = f"load: cannot read {str(path)!r}: "
    assert message.startswith(start)
    assert words in message.removeprefix(start)
    assert "\n" not in message
    assert len(message) < len(start) + 600
