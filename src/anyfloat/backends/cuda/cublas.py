"""cuBLASLt, through ctypes. It only ever speeds a GEMM up: whatever it lacks or refuses, our kernels do.

Numbers and signatures are those of cublasLt.h, cublas_api.h and library_types.h. Its matrices are
column-major, so a row-major product is computed transposed, with the operands exchanged.
"""

from __future__ import annotations

import ctypes
import logging
import math
import os
from collections.abc import Sequence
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
from typing import Any, NamedTuple

from anyfloat.backends.cuda.vendor import Gpu
from anyfloat.backends.driver import Matrix, PlainGemm
from anyfloat.errors import DeviceError
from anyfloat.process.interrupts import Finalized
from anyfloat.process.locks import Lock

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
_EPILOGUE = 7
_BIAS_POINTER = 8
_EPILOGUE_BIAS = 4
#: No preference tells of a bias's alignment, and some kernels take this one for granted.
_BIAS_ALIGNMENT = 16
_SPLITS_OF_K = 2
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
    "MatmulAlgoConfigGetAttribute": (_P, c_int, _P, c_size_t, _P),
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


class _Layout(NamedTuple):
    """The layout of a matrix's transpose, its alignment in bytes, and whether to transpose it back."""

    descriptor: _Descriptor
    alignment: int
    is_transposed: bool = False


def _column_major(matrix: Matrix, rows: int, columns: int, pitch: int, batches: int) -> _Layout:
    layout = _Descriptor("MatrixLayout", _type_of(matrix), rows, columns, pitch)
    layout.set(_BATCH_COUNT, c_int32(batches))
    layout.set(_BATCH_STRIDE, c_int64(matrix.batch_stride))
    steps = (each * matrix.element_bytes for each in (pitch, matrix.batch_stride))
    return _Layout(layout, math.gcd(matrix.alignment, *steps))


def _layout(matrix: Matrix, batches: int) -> _Layout:
    rows, columns = matrix.shape
    down, across = matrix.strides
    for is_transposed, (fast, slow, step, pitch) in enumerate(
        ((columns, rows, across, down), (rows, columns, down, across))
    ):
        pitch = pitch if slow > 1 else fast
        if (step == 1 or fast == 1) and fast <= pitch < 1 << 31:
            layout = _column_major(matrix, fast, slow, pitch, batches)
            return layout._replace(is_transposed=bool(is_transposed))
    raise _Refused("neither axis of a matrix is contiguous")


def _addend_layout(addend: Matrix, batches: int) -> _Layout:
    """C alone may have a leading dimension of 0, which repeats a bias."""
    rows, columns = addend.shape
    if rows == 1 or addend.strides[0]:
        return _layout(addend, batches)
    layout = _column_major(addend, columns, rows, 0, batches)
    return layout._replace(alignment=math.gcd(layout.alignment, columns * addend.element_bytes))


def _is_bias(addend: Matrix) -> bool:
    """Whether the bias epilogue can read an addend. A single row might be the output itself."""
    is_repeated = addend.shape[0] > 1 and addend.strides[0] == addend.batch_stride == 0
    return is_repeated and addend.alignment % _BIAS_ALIGNMENT == 0


def _operation(product: PlainGemm, a: _Layout, b: _Layout) -> _Descriptor:
    is_double = product.left.mantissa_bits == 52
    if is_double:
        compute = _COMPUTE_64
    elif product.keeps_ten_bits:
        compute = _COMPUTE_32_FAST_TF32
    else:
        compute = _COMPUTE_32
    scale_type = _TYPES[*((11, 52) if is_double else (8, 23)), product.left.is_complex]
    operation = _Descriptor("MatmulDesc", compute, scale_type)
    operation.set(_TRANSPOSE_A, c_int32(a.is_transposed))
    operation.set(_TRANSPOSE_B, c_int32(b.is_transposed))
    return operation


class _Matmul:
    """An operation, the layouts of its A, B, C and D, and the algorithm that the library chooses for them."""

    def __init__(self, handle: Handle, product: PlainGemm, bias: Matrix | None = None) -> None:
        """With a `bias`, that is added by the epilogue, and the product's addend is left out."""
        a, b, d = (_layout(each, product.batches) for each in (product.right, product.left, product.output))
        c = _addend_layout(product.addend, product.batches) if product.addend and not bias else d
        self.layouts = [each.descriptor for each in (a, b, c, d)]
        if c.is_transposed or d.is_transposed:
            raise _Refused("the output or the addend is not row-major")
        self.operation = _operation(product, a, b)
        if bias:
            self.operation.set(_EPILOGUE, c_uint32(_EPILOGUE_BIAS))
            # The heuristic takes the pointer's alignment from its value, and does not follow it.
            self.operation.set(_BIAS_POINTER, _P(bias.alignment))
        preference = _Descriptor("MatmulPreference")
        preference.set(_MAX_WORKSPACE, c_uint64(_WORKSPACE_BYTES))
        preference.set(_REDUCTION_SCHEMES, c_uint32(_REDUCE_IN_COMPUTE_TYPE))
        for number, each in enumerate((a, b, c, d)):
            preference.set(_ALIGNMENT_OF_A + number, c_uint32(each.alignment))
        self.chosen = _Heuristic()
        found = c_int()
        results = (1, byref(self.chosen), byref(found))
        _call("MatmulAlgoGetHeuristic", handle.pointer, self.operation, *self.layouts, preference, *results)
        if not found.value or self.chosen.state:
            raise _Refused("it has no algorithm")

    @property
    def splits_k(self) -> bool:
        splits = c_int32()
        size = ctypes.sizeof(splits)
        _call("MatmulAlgoConfigGetAttribute", byref(self.chosen), _SPLITS_OF_K, byref(splits), size, None)
        return splits.value not in (0, 1)


def _with_bias_epilogue(handle: Handle, product: PlainGemm) -> _Matmul | None:
    """The product with its addend as a bias, if the library takes that and rounds only once.

    After split-K, it adds a bias in the output's type, but C in the compute type.
    """
    if not (product.addend and _is_bias(product.addend)):
        return None
    try:
        matmul = _Matmul(handle, product, product.addend)
        return None if product.output.element_bytes == 2 and matmul.splits_k else matmul
    except _Refused as reason:
        _log.debug("cuBLASLt has no bias epilogue for %s: %s", product, reason)
        return None


class _Call:
    name = "cublaslt_matmul"

    def __init__(self, handle: Handle, product: PlainGemm, gpu: Gpu) -> None:
        if max(product.batches, *product.output.shape, product.left.shape[1]) >= 1 << 31:
            raise _Refused("a size needs more than 31 bits")
        self._handle = handle
        self._gpu = gpu
        self._scalar = (c_double if product.left.mantissa_bits == 52 else c_float) * 2
        self._general = _Matmul(handle, product)
        #: This one serves a `beta` of 1. The bias's address is kept in its descriptor, which needs the lock.
        self._biased = _with_bias_epilogue(handle, product)
        self._lock = Lock()
        self.workspace_bytes = max(
            int(each.chosen.workspace_bytes) for each in (self._general, self._biased) if each
        )

    def run(self, addresses: Sequence[int], alpha: float, beta: float, workspace: int, stream: int) -> bool:
        left, right, output = addresses[:3]
        addend = addresses[-1]
        matmul = self._general
        try:
            with self._lock, self._gpu:
                if self._biased and beta == 1:
                    matmul = self._biased
                    matmul.operation.set(_BIAS_POINTER, _P(addend))
                    addend = output
                    beta = 0
                a, b, c, d = matmul.layouts
                _call(
                    "Matmul",
                    self._handle.pointer,
                    matmul.operation,
                    *(self._scalar(alpha), right, a, left, b),
                    *(self._scalar(beta), addend, d if addend == output else c, output, d),
                    byref(matmul.chosen),
                    workspace,
                    self.workspace_bytes,
                    stream,
                )
        except _Refused as reason:
            _log.info("cuBLASLt refused a product that it had taken: %s", reason)
            return False
        return True
