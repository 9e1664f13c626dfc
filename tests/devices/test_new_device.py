"""A new device is one module and one registration. This one borrows the processor's printer and driver."""

from tests.support.processes import run_python

PROGRAM = """
import sys, types
from anyfloat.backends.cpu import driver
from anyfloat.runtime import devices

names = ("device_count", "open_device", "named_target", "print_kernel")
sys.modules["anyfloat.backends.toy"] = types.SimpleNamespace(**{name: vars(driver)[name] for name in names})
devices._BACKENDS["toy"] = "toy"

layer = af.nn.Linear(2, 1, bias=False).to("toy")
af.nn.init.constant_(layer.weight, 2)
step, x = af.jit(lambda x: layer(x + x)), af.asarray([1.0, 2.0], dtype="e2m1").to_device("toy")
print([step(x).item() for _ in range(3)], step(x).device, x.__dlpack_device__())
print([each.name for each in af.explain(af.add, x, x, target="toy")])
"""


def test_it_runs_ops_modules_and_replays():
    assert run_python(PROGRAM).splitlines() == ["[12.0, 12.0, 12.0] toy (12, 0)", "['map_add']"]
