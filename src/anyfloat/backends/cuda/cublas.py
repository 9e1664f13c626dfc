"""cuBLASLt, through ctypes. It only ever speeds a GEMM up: whatever it lacks or refuses, our kernels do.

Numbers and signatures are those of cublasLt.h, cublas_api.h and library_types.h. Its matrices are
column-major, so a row-major product is computed transposed, with the operands exchanged.
"""

from __future__ import annotations

import ctypes
import logging
import math
import os
from ctypes import (
    CDLL,
    byref,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from functools import cache, partial
from typing import Any

from anyfloat.backends.cuda.vendor import Gpu
from anyfloat.backends.driver import Matrix, PlainGemm
from anyfloat.errors import DeviceError
from anyfloat.process.interrupts import Finalized

_log = logging.getLogger("anyfloat")
#: The `cudaDataType` of a float, by its exponent bits, mantissa bits and whether it is complex.
_TYPES = {
    (5, 10, False): 2,
    (8, 7, False): 14,
    (8, 23, False): 0,
    (11, 52, False): 1,
    (8, 23, True): 4,
    (11, 52, True): 5,
}
_COMPUTE_32 = 68
_COMPUTE_32_FAST_TF32 = 77
_COMPUTE_64 = 70
_TRANSPOSE_A = 3
_TRANSPOSE_B = 4
_BATCH_COUNT = 5
_BATCH_STRIDE = 6
_MAX_WORKSPACE = 1
_REDUCTION_SCHEMES = 3
_ALIGNMENT_OF_A = 5
#: The only split-K reduction scheme that keeps accumulators in the compute type and in a fixed order.
_REDUCE_IN_COMPUTE_TYPE = 2
_WORKSPACE_BYTES = 32 << 20
#: After these statuses nothing has been launched: not initialised, out of memory, invalid value, wrong
#: architecture and not supported.
_REFUSALS = (1, 3, 7, 8, 15)
_P = c_void_p
_SIGNATURES = {
    "Create": (_P,),
    "MatmulDescCreate": (_P, c_int, c_int),
    "MatrixLayoutCreate": (_P, c_int, c_uint64, c_uint64, c_int64),
    "MatmulPreferenceCreate": (_P,),
    "MatmulAlgoGetHeuristic": (*[_P] * 7, c_int, _P, _P),
    "Matmul": (*[_P] * 14, c_size_t, _P),
}
for _kind in ("MatmulDesc", "MatrixLayout", "MatmulPreference"):
    _SIGNATURES |= {f"{_kind}SetAttribute": (_P, c_int, _P, c_size_t), f"{_kind}Destroy": (_P,)}


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


class _Refused(Exception):
    """cuBLASLt does not support a GEMM, or has no resources for it."""


def is_wanted() -> bool:
    return os.environ.get("ANYFLOAT_CUBLAS", "1") != "0"


def _path() -> str:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return str(load_nvidia_dynamic_lib("cublasLt").abs_path)


@cache
def _library() -> CDLL:
    library = CDLL(_path())
    for name, arguments in _SIGNATURES.items():
        getattr(library, f"cublasLt{name}").argtypes = arguments
    return library


@cache
def _is_installed() -> bool:
    try:
        _library()
    except (ImportError, RuntimeError, OSError, AttributeError) as error:
        _log.info("cuBLASLt is not used: %s", error)
        return False
    return True


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        message = f"cublasLt{name} failed with status {status}"
        if name == "Matmul" and status not in _REFUSALS:
            raise DeviceError(f"cuda: {message}")
        raise _Refused(message)


class Handle:
    """One GPU's cuBLASLt handle. It is made with the first GEMM, or later if the GPU was full then."""

    def __init__(self) -> None:
        self.pointer = _P()

    def prepare(self, product: PlainGemm, gpu: Gpu) -> _Call | None:
        if not _is_installed():
            return None
        try:
            if not self.pointer:
                made = _P()
                _call("Create", byref(made))
                self.pointer = made
            return _Call(self, product, gpu)
        except _Refused as reason:
            _log.debug("cuBLASLt does not take %s: %s", product, reason)
            return None


class _Descriptor(Finalized):
    """A cuBLASLt descriptor, which lives on the host."""

    def __init__(self, kind: str, *arguments: int) -> None:
        self._kind = kind
        self._as_parameter_ = _P()
        _call(f"{kind}Create", byref(self._as_parameter_), *arguments)
        self._finalizer = partial(getattr(_library(), f"cublasLt{kind}Destroy"), self._as_parameter_)

    def set(self, attribute: int, value: Any) -> None:
        _call(f"{self._kind}SetAttribute", self, attribute, byref(value), ctypes.sizeof(value))


def _type_of(matrix: Matrix) -> int:
    if (key := (matrix.exponent_bits, matrix.mantissa_bits, matrix.is_complex)) not in _TYPES:
        raise _Refused("it has no such type")
    return _TYPES[key]


def _layout(matrix: Matrix, batches: int) -> tuple[_Descriptor, bool, int]:
    """The layout of a matrix's transpose, whether to transpose that back, and its alignment in bytes."""
    rows, columns = matrix.shape
    down, across = matrix.strides
    for is_transposed, (fast, slow, step, pitch) in enumerate(
        ((columns, rows, across, down), (rows, columns, down, across))
    ):
        pitch = pitch if slow > 1 else fast
        if (step == 1 or fast == 1) and fast <= pitch < 1 << 31:
            layout = _Descriptor("MatrixLayout", _type_of(matrix), fast, slow, pitch)
            layout.set(_BATCH_COUNT, c_int32(batches))
            layout.set(_BATCH_STRIDE, c_int64(matrix.batch_stride))
            steps = (each * matrix.element_bytes for each in (pitch, matrix.batch_stride))
            return layout, bool(is_transposed), math.gcd(matrix.alignment, *steps)
    raise _Refused("neither axis of a matrix is contiguous")


class _Call:
    name = "cublaslt_matmul"

    def __init__(self, handle: Handle, product: PlainGemm, gpu: Gpu) -> None:
        self._handle = handle
        self._gpu = gpu
        matrices = (product.right, product.left, product.output)
        if max(product.batches, *product.output.shape, product.left.shape[1]) >= 1 << 31:
            raise _Refused("a size needs more than 31 bits")
        self._layouts, transposed, alignments = zip(
            *(_layout(each, product.batches) for each in matrices), strict=True
        )
        if transposed[2]:
            raise _Refused("the output is not row-major")
        is_double = product.left.mantissa_bits == 52
        is_complex = product.left.is_complex
        if is_double:
            compute = _COMPUTE_64
        elif product.keeps_ten_bits:
            compute = _COMPUTE_32_FAST_TF32
        else:
            compute = _COMPUTE_32
        self._operation = _Descriptor(
            "MatmulDesc", compute, _TYPES[*((11, 52) if is_double else (8, 23)), is_complex]
        )
        self._operation.set(_TRANSPOSE_A, c_int32(transposed[0]))
        self._operation.set(_TRANSPOSE_B, c_int32(transposed[1]))
        scalar = (c_double if is_double else c_float) * 2
        self._alpha = scalar(1, 0)
        self._beta = scalar(0, 0)

        preference = _Descriptor("MatmulPreference")
        preference.set(_MAX_WORKSPACE, c_uint64(_WORKSPACE_BYTES))
        preference.set(_REDUCTION_SCHEMES, c_uint32(_REDUCE_IN_COMPUTE_TYPE))
        for number, alignment in enumerate((*alignments, alignments[2])):
            preference.set(_ALIGNMENT_OF_A + number, c_uint32(alignment))
        self._chosen = _Heuristic()
        found = c_int()
        layouts = (*self._layouts, self._layouts[2])
        _call(
            "MatmulAlgoGetHeuristic",
            handle.pointer,
            self._operation,
            *layouts,
            preference,
            1,
            byref(self._chosen),
            byref(found),
        )
        if not found.value or self._chosen.state:
            raise _Refused("it has no algorithm")
        self.workspace_bytes = int(self._chosen.workspace_bytes)

    def run(self, left: int, right: int, output: int, workspace: int, stream: int) -> bool:
        first, second, result = self._layouts
        operands = (self._alpha, right, first, left, second, self._beta, output, result, output, result)
        try:
            with self._gpu:
                _call(
                    "Matmul",
                    self._handle.pointer,
                    self._operation,
                    *operands,
                    byref(self._chosen),
                    workspace,
                    self.workspace_bytes,
                    stream,
                )
        except _Refused as reason:
            _log.info("cuBLASLt refused a product that it had taken: %s", reason)
            return False
        return True
