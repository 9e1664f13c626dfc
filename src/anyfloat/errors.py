"""Every error that anyfloat raises. Each is also the built-in that a NumPy user would catch."""

import numpy as np


class Error(Exception):
    """The base of all anyfloat errors."""


class ArgumentError(Error, ValueError):
    """An argument has a value that the call cannot use."""


class OperandError(Error, TypeError):
    """An argument is of a type, or a tensor of a format, that the op is not defined for."""


class ShapeError(Error, ValueError):
    """Shapes do not fit together."""


class AxisError(Error, ValueError, IndexError):
    """An axis is out of range or repeated."""


class IndexingError(Error, IndexError):
    """An index is out of range or malformed."""


class FormatError(Error, ValueError, TypeError):
    """A number format is unknown, or its parameters are impossible."""


class RangeError(Error, OverflowError, ValueError):
    """A Python integer does not fit the integer format that it is used with."""


class AllocationError(Error, MemoryError):
    """A device cannot supply the memory asked for."""


class DeviceError(Error, ValueError, RuntimeError):
    """A device is unknown or cannot do what was asked."""


class FileFormatError(Error, ValueError):
    """A file is broken, or of a kind that cannot be read or written."""


class ModelError(Error, ValueError):
    """A pretrained model's config or tensors are unknown, do not fit together, or give no finite result."""


class DownloadError(Error, OSError):
    """A model cannot be fetched from the hub."""


class ExchangeError(Error, BufferError, ValueError):
    """Memory cannot be shared with another library as asked."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or a decomposition of it does not converge."""


class GradientError(Error, RuntimeError, ValueError):
    """A gradient cannot be recorded or computed."""


class CaptureError(Error, RuntimeError):
    """A function does something that `jit` could not replay."""


class MappingError(Error, RuntimeError):
    """A function does something that `vmap` cannot do for all examples at once."""


class KernelError(Error, TypeError):
    """A kernel breaks a rule of the kernel language."""
