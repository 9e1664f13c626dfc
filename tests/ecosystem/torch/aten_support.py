"""Calling an ATen op in PyTorch and in the table, and comparing what they give."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pytest

import anyfloat as af
from anyfloat.frontends.torch.aten import OPS, STRIDED
from anyfloat.frontends.torch.aten.table import full_name

torch = pytest.importorskip("torch")

DROPPED_KEYWORDS = ("layout", "memory_format", "pin_memory")
_generator = torch.Generator().manual_seed(0)


class Case(NamedTuple):
    """A call. `results` are the entries of a tuple that are compared, each after `seen` is applied to it."""

    arguments: tuple
    keywords: dict
    has_gradient: bool = True
    results: Any = None
    seen: Any = None


#: The cases of each overload. Importing the modules of cases fills it.
CASES = defaultdict(list)


def case(names, *arguments, gradient=True, results=None, seen=None, **keywords):
    """Add a call to each of some overloads, whose names are parted by spaces."""
    for name in names.split():
        CASES[full_name(name)].append(Case(arguments, keywords, gradient, results, seen))


def floats(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=_generator, dtype=dtype)


def between(low, high, *shape):
    return torch.rand(shape, generator=_generator) * (high - low) + low


def ints(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=_generator, dtype=dtype)


def bools(*shape):
    return ints(0, 2, *shape).bool()


def overload(name):
    namespace, packet, variant = name.split(".")
    if namespace == "transformers":
        pytest.importorskip("transformers.integrations.moe")
    return getattr(getattr(getattr(torch.ops, namespace), packet), variant)


def mapped(function, value):
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    return [mapped(function, each) for each in value] if isinstance(value, list | tuple) else function(value)


def leaves(value):
    found = []
    mapped(found.append, value)
    return found


def as_array(x):
    return (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True)


def converted(value, device):
    """An argument as the interpreter passes it."""
    if isinstance(value, torch.dtype):
        return af.dtype(str(value).removeprefix("torch."))
    if not isinstance(value, torch.Tensor):
        return value
    x = af.asarray(as_array(value).copy()).astype(converted(value.dtype, device), device=device)
    return x.requires_grad_(True) if value.requires_grad else x


def table_arguments(name, arguments, keywords, device):
    kept = {key: each for key, each in keywords.items() if key not in DROPPED_KEYWORDS}
    ours, named = mapped(lambda each: converted(each, device), (arguments, kept))
    if any(each.name == "device" for each in overload(name)._schema.arguments):
        named["device"] = device
    if name in STRIDED:
        named["recorded"] = (arguments[0].stride(), arguments[0].storage_offset())
    return ours, named


def entries(result, wanted):
    """The results that are compared, with their thunks run."""
    results = result if isinstance(result, list | tuple) else [result]
    chosen = results if wanted is None else [results[index] for index in wanted]
    return [each() if callable(each) else each for each in chosen]


def assert_same(ours, theirs):
    if not isinstance(theirs, torch.Tensor):
        assert ours == theirs
        return
    assert ours.shape == tuple(theirs.shape)
    values = ours.detach().astype(converted(theirs.dtype, None)).to_device("cpu")
    if theirs.dtype is torch.bfloat16:
        np.testing.assert_allclose(values.astype(af.float32).numpy(), as_array(theirs), rtol=2**-7)
    elif theirs.is_floating_point() or theirs.is_complex():
        np.testing.assert_allclose(values.numpy(), as_array(theirs), rtol=2e-5, atol=2e-5)
    else:
        np.testing.assert_array_equal(values.numpy(), as_array(theirs))


def call_pytorch(name, call, *, tracked):
    """PyTorch's results, with the copies of the arguments that they came from."""

    def fresh(x):
        if not isinstance(x, torch.Tensor):
            return x
        copy = x.detach() if name in STRIDED else x.detach().clone()
        is_constant = getattr(x, "is_constant", False)
        return copy.requires_grad_(tracked and not is_constant and (x.is_floating_point() or x.is_complex()))

    arguments, keywords = mapped(fresh, (call.arguments, call.keywords))
    return entries(overload(name)(*arguments, **keywords), call.results), arguments, keywords


def constant(x):
    """Mark a tensor as one that PyTorch has no derivative for."""
    x.is_constant = True
    return x


def weights_for(results):
    """A cotangent for each result that PyTorch differentiates, by its place."""
    generator = torch.Generator().manual_seed(1)
    return {
        place: torch.randn(each.shape, generator=generator, dtype=each.dtype)
        for place, each in enumerate(results)
        if getattr(each, "requires_grad", False)
    }


class _Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if "backward" in str(function) and str(function) in OPS:
            given, named = mapped(
                lambda x: x.detach() if torch.is_tensor(x) else x, (arguments, keywords or {})
            )
            CASES[str(function)].append(Case(given, named, has_gradient=False))
        return function(*arguments, **(keywords or {}))


def backward_cases(names, *arguments, **keywords):
    """Add the calls of backward ops that PyTorch's autograd makes for a call of each of some overloads."""
    for name in names.split():
        results, _, _ = call_pytorch(full_name(name), Case(arguments, keywords), tracked=True)
        with _Recorder():
            results[0].backward(weights_for(results)[0])


def both_ways(names, *arguments, results=None, **keywords):
    """Add a call, and the calls of backward ops that it leads to."""
    case(names, *arguments, results=results, **keywords)
    backward_cases(names, *arguments, **keywords)
