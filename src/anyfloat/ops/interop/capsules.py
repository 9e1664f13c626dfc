"""DLPack's capsules. NumPy makes and consumes each one, and we rewrite what it says.

So the deleters are called from C. One that ran through ctypes would swallow an exception in flight, and could
be gone at shutdown.
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from anyfloat.errors import ExchangeError
from anyfloat.layout import Shape, dense_strides
from anyfloat.runtime.views import MAX_RANK

#: The first version with the 8-, 6- and 4-bit floats.
VERSION = (1, 1)
HOST = (1, 0)
READ_ONLY = 1
COPIED = 2
PADDED = 4
_VERSIONED = b"dltensor_versioned"
_LEGACY = b"dltensor"
_BYTE = (1, 8, 1)

# Prototypes of our own, since those on ctypes.pythonapi are shared by the whole process.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_number", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("header", _Header),
    )


class Memory(NamedTuple):
    """The memory that a capsule describes.

    `element` is DLPack's code, bits and lanes, and `owner` keeps the memory alive.
    """

    address: int
    device: tuple[int, int]
    element: tuple[int, int, int]
    shape: Shape
    strides: tuple[int, ...]
    flags: int
    owner: object


class _Keeper:
    """The base of an array of one byte, which holds all that a capsule points to."""

    def __init__(self, memory: Memory) -> None:
        self.owner = memory.owner
        self.byte = ctypes.c_uint8()
        numbers = ctypes.c_int64 * len(memory.shape)
        self.shape = numbers(*memory.shape)
        self.strides = numbers(*memory.strides)
        data = (ctypes.addressof(self.byte), False)
        self.__array_interface__ = {"version": 3, "shape": (), "typestr": "|u1", "data": data}


def pack(memory: Memory, *, is_versioned: bool) -> Any:
    keeper = _Keeper(memory)
    capsule = np.asarray(keeper).__dlpack__(max_version=(1, 0) if is_versioned else None)
    if is_versioned:
        managed = _Versioned.from_address(_pointer(capsule, _VERSIONED))
        managed.major, managed.minor = VERSION
        managed.flags = memory.flags
        header = managed.header
    else:
        header = _Header.from_address(_pointer(capsule, _LEGACY))
    header.data = memory.address
    header.byte_offset = 0
    header.device_type, header.device_number = memory.device
    header.code, header.bits, header.lanes = memory.element
    header.rank = len(memory.shape)
    header.shape = keeper.shape
    header.strides = keeper.strides
    return capsule


def unpack(capsule: Any) -> Memory:
    """Read a capsule and consume it. One from before DLPack 1.0 cannot say whether it may be written to."""
    if _is_named(capsule, _VERSIONED):
        managed = _Versioned.from_address(_pointer(capsule, _VERSIONED))
        if managed.major != VERSION[0]:
            raise ExchangeError(
                f"from_dlpack: got DLPack {managed.major}.{managed.minor}, and anyfloat reads version 1; "
                "convert through NumPy"
            )
        header = managed.header
        flags = managed.flags
    elif _is_named(capsule, _LEGACY):
        header = _Header.from_address(_pointer(capsule, _LEGACY))
        flags = READ_ONLY
    else:
        raise ExchangeError(
            f"from_dlpack: __dlpack__ must give an unused DLPack capsule, and gave {capsule!r}"
        )
    if not 0 <= header.rank <= MAX_RANK:
        raise ExchangeError(f"from_dlpack: got {header.rank} axes, and a tensor has at most {MAX_RANK}")
    shape = tuple(header.shape[: header.rank]) if header.rank else ()
    return Memory(
        (header.data or 0) + header.byte_offset,
        (header.device_type, header.device_number),
        (header.code, header.bits, header.lanes),
        shape,
        tuple(header.strides[: header.rank]) if header.strides else dense_strides(shape),
        flags,
        _consumed(capsule, header),
    )


class _Producer(NamedTuple):
    capsule: Any

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST


def _consumed(capsule: Any, header: _Header) -> object:
    """Consume a capsule into an array that calls the deleter when it is freed.

    NumPy is shown one byte on the host, which it never reads.
    """
    original = bytes(header)
    header.rank = 0
    header.device_type, header.device_number = HOST
    header.code, header.bits, header.lanes = _BYTE
    try:
        return np.from_dlpack(_Producer(capsule))
    finally:
        ctypes.memmove(ctypes.addressof(header), original, len(original))  # the deleter may read it
