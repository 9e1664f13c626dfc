"""Run a function of the kernel language over NumPy arrays, with no tensor in between."""

import ctypes
import struct

import numpy as np

from anyfloat import ir
from anyfloat.backends.cpu import llvm, targets
from anyfloat.backends.cpu.printer import print_kernel

KINDS = {"f": "float", "i": "int", "u": "uint"}


def machine_type(dtype):
    dtype = np.dtype(dtype)
    return ir.machine_type(KINDS[dtype.kind], dtype.itemsize * 8, 1)


def runnable_targets():
    """This machine, and the oldest class that it can run: on x86 that one lacks fma and half."""
    oldest = targets.CLASSES[targets.runnable_classes()[-1]]
    return [targets.host()] if oldest.name == targets.host().name else [targets.host(), oldest]


def compile_kernel(body, target=None):
    """Trace `body`, and give a function that runs it with arrays and integers passed by name."""
    target = target or targets.host()
    kernel = ir.trace("test", target, body)
    image = llvm.emit(print_kernel(kernel, target), llvm.host_triple(), target.model, target.features)
    library = llvm.Library(image, "test")
    signature = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_void_p)

    def run(groups=1, **arguments):
        arguments |= {name: np.frombuffer(data, np.uint8) for data, name in kernel.constants.items()}
        fields = [arguments[parameter.name] for parameter in kernel.parameters]
        block = b"".join(struct.pack("q", x.ctypes.data if isinstance(x, np.ndarray) else x) for x in fields)
        scratch = np.empty(kernel.shared_bytes, np.uint8)
        for group in range(groups):
            signature(library.address)(block, group, scratch.ctypes.data)

    return run


def evaluate(function, *arrays, target=None, lanes=8):
    """`function` of each element. It gives a value, or a tuple of them; bools come back as uint8."""
    arrays = [np.ascontiguousarray(array) for array in np.broadcast_arrays(*arrays)]
    outputs = {}

    def body():
        size = ir.parameter("size")
        with ir.loop(0, size, lanes) as index:
            count = ir.minimum(size - index, lanes)
            sources = [ir.buffer(f"in{n}", machine_type(array.dtype)) for n, array in enumerate(arrays)]
            results = function(*(source.load(index, lanes, count) for source in sources))
            for n, result in enumerate(results if isinstance(results, tuple) else (results,)):
                value = result.convert(ir.u8) if result.type.kind == "bool" else result
                outputs[f"out{n}"] = np.empty(arrays[0].shape, f"{value.type.kind}{value.type.bits}")
                ir.buffer(f"out{n}", value.type.scalar).store(index, value.spread(lanes), count)

    run = compile_kernel(body, target)
    run(size=arrays[0].size, **{f"in{n}": array for n, array in enumerate(arrays)}, **outputs)
    return outputs["out0"] if len(outputs) == 1 else tuple(outputs.values())
