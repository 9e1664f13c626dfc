"""The code that `jit` takes on trust, since it cannot or need not look inside.

These tables say what is harmless. Whatever they leave out only keeps a call from being replayed.
"""

import sys
from types import BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

#: Their functions depend on their arguments alone, change nothing else, or only print and log.
_PURE = set(
    """
    abc bisect builtins cmath codecs collections contextlib copy dataclasses enum fractions functools heapq
    itertools logging math ml_dtypes numbers numpy operator re statistics string types typing
    """.split()  # noqa: SIM905
)
#: These are the exceptions among them.
_IMPURE_NAMES = set(
    """
    __import__ breakpoint compile datetime64 eval exec exit fromfile fromregex genfromtxt get_printoptions
    geterr globals help id input load loadtxt memmap open quit save savetxt savez savez_compressed
    set_printoptions setbufsize seterr seterrcall
    """.split()  # noqa: SIM905
)
#: Through these, code reaches attributes that it does not name.
REFLECTIVE_NAMES = frozenset(
    """
    __dict__ __getattribute__ __getstate__ __reduce__ __reduce_ex__ __setattr__ __delattr__ asdict astuple
    attrgetter delattr dir getattr hasattr methodcaller setattr vars
    """.split()  # noqa: SIM905
)
_REFLECTIVE_FUNCTIONS = ("copy.copy", "copy.deepcopy", "copy.replace", "dataclasses.replace")
#: These get out of the process, at a namespace that the code does not name, or at the settings of logging.
ESCAPING_NAMES = frozenset(
    """
    __bases__ __closure__ __code__ __defaults__ __globals__ __kwdefaults__ __subclasses__ addHandler
    basicConfig cell_contents ctypes default_factory dump getEffectiveLevel isEnabledFor removeHandler
    setLevel tofile
    """.split()  # noqa: SIM905
)
#: A class that only has bases from these keeps no attributes for them.
MARKER_MODULES = ("abc", "builtins", "collections.abc", "numbers", "typing")

#: What these parts of anyfloat do is in the graph, or is declared through `core.capture`.
_REPLAYABLE_PARTS = tuple(
    f"anyfloat.{name}"
    for name in """
    autograd backends control_flow core distributed errors fft formats frontends.numpy graph ir kernels layout
    lib linalg methods models.architectures nn numerics ops process random runtime.allocator
    runtime.batches runtime.caches runtime.devices runtime.exposure runtime.plans runtime.prepared
    runtime.size_classes runtime.views transforms
    """.split()  # noqa: SIM905
)
#: So is what these methods of `anyfloat.optim` do.
_REPLAYABLE_METHODS = ("scale", "step", "unscale_", "update", "zero_grad", "copy_to")
#: anyfloat calls these itself, as it does the standard library.
_DEPENDENCIES = ("cffi", "llvmlite", "mpi4py", "opt_einsum", "wgpu")


def _package(module: str) -> str:
    return module.partition(".")[0]


def is_own(module: str) -> bool:
    return _package(module) == "anyfloat"


def is_pure(module: str) -> bool:
    if module.startswith("numpy.random"):
        return False
    return _package(module).lstrip("_") in _PURE or module.startswith("namedtuple_")


def is_trusted(module: str) -> bool:
    return is_own(module) or is_pure(module)


def is_dependency(module: str) -> bool:
    package = _package(module)
    return package in sys.stdlib_module_names or package in _DEPENDENCIES or package == "numpy"


def is_replayable_part(module: str) -> bool:
    return module == "anyfloat" or module.startswith(_REPLAYABLE_PARTS)


def is_replayable_method(module: str, name: str) -> bool:
    return module.startswith("anyfloat.optim") and name in _REPLAYABLE_METHODS


def is_impure(module: str, name: str) -> bool:
    """Whether a function or class of a trusted module is an exception."""
    return name in _IMPURE_NAMES and not is_own(module)


def is_reflective(module: str, name: str) -> bool:
    return not is_own(module) and (name in REFLECTIVE_NAMES or f"{module}.{name}" in _REFLECTIVE_FUNCTIONS)


def has_hidden_members(module: str) -> bool:
    """Whether a module cannot be passed around as a value, since nothing then shows what is taken of it."""
    return not is_trusted(module) or module in ("builtins", "copy", "dataclasses", "numpy")


def is_native(kind: type) -> bool:
    """Whether a class is written in C, so that its instances may have state that Python does not show."""
    return any(_is_native_member(each, kind) for each in vars(kind).values())


def _is_native_member(member: Any, kind: type) -> bool:
    if isinstance(member, WrapperDescriptorType | MethodDescriptorType):
        return member.__objclass__ is kind
    return isinstance(member, BuiltinFunctionType) and member.__self__ is kind
