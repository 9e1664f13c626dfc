"""Where the names in pickles of 0.1.0 lead today.

A pickle names a class or a function by the module that defined it. Each such module that has moved is
answered by an empty stand-in, which finds the names that a pickle may hold and no others. This is for
stored data alone.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: These modules of each package defined public names. A public name is looked up where users find it.
_MODULES = {
    "ops": """
        arithmetic arranging averages backward bits blocks casts closeness comparisons distinct dlpack
        exponentials functions histograms inspection interpolation joining limits methods missing padding
        pairwise parts products quantiles reading reductions rounding scans searching shapes signs softmax
        sorting special stacking statistics taking trigonometry updates
    """,
    "transforms": "capturing checkpoints explanation fusion gradients",
    "nn.functional": "attention convolution normalization pooling rotary running_norms",
    "distributed": "_agreement _collectives _einsum _parallel _shards _training _world",
    "models": "language loading pretrained text",
}
_NAMESPACES = {
    f"anyfloat.{package}.{module}": "anyfloat" if package in ("ops", "transforms") else f"anyfloat.{package}"
    for package, modules in _MODULES.items()
    for module in modules.split()
}

#: Public objects are made of these classes, which have no public name, or whose state needs a migration.
_CLASSES = {
    "models.gpt2.GPT2": "models.pickles.StoredGPT2",
    "models.gpt2._Block": "models.architectures.gpt2._Block",
    "models.layers.Projection": "models.architectures.layers.Linear",
    "models.layers.Table": "models.architectures.layers.Embedding",
    "models.llama.Llama": "models.architectures.llama.Llama",
    "models.llama._Layer": "models.architectures.llama._Layer",
    "models.llama._Options": "models.architectures.llama._Options",
    "models.resnet.ResNet": "models.architectures.resnet.ResNet",
    "models.resnet._Block": "models.architectures.resnet._Block",
    "models.resnet._Convolution": "models.architectures.resnet._Convolution",
    "models.text.Tokenizer": "models.pickles.StoredTokenizer",
    "nn._loading.IncompatibleKeys": "nn.state_dicts.IncompatibleKeys",
    "nn.functional.pooling.Extreme": "nn.functional.pooling.functions.Extreme",
    "ops.distinct.UniqueAll": "ops.sorting.unique.UniqueAll",
    "ops.distinct.UniqueCounts": "ops.sorting.unique.UniqueCounts",
    "ops.distinct.UniqueInverse": "ops.sorting.unique.UniqueInverse",
    "ops.inspection._Info": "ops.interop.array_api._Info",
    "ops.mixed.Mixed": "ops.precision.autocast.Mixed",
    "ops.precision.Precision": "ops.precision.options.Precision",
    "ops.sorting.TopK": "ops.sorting.sort.TopK",
    "sweep.functions.sweep": "sweep.dispatch.sweep",
    "transforms.explanation.KernelText": "transforms.explain.KernelText",
}
_OLD_MODULES = {*_NAMESPACES, *(f"anyfloat.{name.rpartition('.')[0]}" for name in _CLASSES)}


def _find(module: str, name: str) -> Any:
    if target := _CLASSES.get(f"{module.removeprefix('anyfloat.')}.{name}"):
        home, _, name = target.rpartition(".")
        return getattr(import_module(f"anyfloat.{home}"), name)
    if module in _NAMESPACES:
        namespace = import_module(_NAMESPACES[module])
        if name in namespace.__all__:
            return getattr(namespace, name)
        method = name.removeprefix("_")
        if module.startswith("anyfloat.ops.") and method[:1] != "_" and hasattr(namespace.Tensor, method):
            return getattr(namespace.Tensor, method)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _StandIns:
    """The last of Python's finders, so it is asked only for a module that has no file."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _OLD_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_find, module.__name__)


_STAND_INS = _StandIns()


def install() -> None:
    """Answer the old names. A package calls this last if one of its folders has the name of an old module."""
    if _STAND_INS not in sys.meta_path:
        sys.meta_path.append(_STAND_INS)
    for name in _OLD_MODULES:
        if name in sys.modules:
            _STAND_INS.exec_module(sys.modules[name])
    # The module `sort` would hide the function from a pickle.
    sorting = "anyfloat.ops.sorting"
    vars(sys.modules[sorting])["sort"] = _find(sorting, "sort")
