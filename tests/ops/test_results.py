"""A result on memory of its own is no view, however it was made: gradients flow through writes to it."""

import contextlib
import inspect

import pytest

import anyfloat as af

#: Each function is tried with all of these, and refuses most.
CALLS = [
    lambda function, x: function(x),
    lambda function, x: function(x[0]),
    lambda function, x: function(x[0, 0]),
    lambda function, x: function(x, 2),
    lambda function, x: function(x, axis=1),
    lambda function, x: function(x, x),
    lambda function, x: function(x[0], x[1]),
    lambda function, x: function(x[0, 0], x[1, 0]),
    lambda function, x: function(x[0], x[1], reduction="none"),
    lambda function, x: function(x[0], af.arange(2), reduction="none"),
]
#: They take a tensor for another thing than numbers.
OTHERS = {"save", "load", "sweep", "set_num_threads"}
MODULES = [af, af.linalg, af.fft, af.nn.functional]
FUNCTIONS = {
    f"{module.__name__}.{name}": function
    for module in MODULES
    for name in module.__all__
    if name not in OTHERS and inspect.isfunction(function := getattr(module, name))
}


@pytest.mark.slow
def test_new_results_take_writes_that_gradients_flow_through():
    x = (af.eye(2) + af.ones((2, 2, 2))).requires_grad_()
    tried, refused = set(), set()
    for name, function in FUNCTIONS.items():
        for call in CALLS:
            with contextlib.suppress(af.Error, TypeError):
                result = call(function, x)
                if (
                    isinstance(result, af.Tensor)
                    and result.dtype.kind in "fc"
                    and result._storages != x._storages
                ):
                    tried.add(name)
                    if result._rewrites is not None:
                        refused.add(name)
    assert len(tried) > 150
    assert not refused, sorted(refused)
