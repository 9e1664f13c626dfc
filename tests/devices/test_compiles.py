"""The vendors' real compilers take our kernels, for GPUs that need not be at hand."""

import pytest

import anyfloat as af
from anyfloat.backends.cuda import hiprtc, nvrtc
from anyfloat.runtime.devices import resolve_target
from tests.runtime.test_targets import calls
from tests.support.grid import FORMATS, sampled
from tests.table import BY_NAME

#: Every op and every format, at least once.
TABLE = sampled(BY_NAME.values(), FORMATS, 1, where=lambda row, format: format.kind in row.kinds)
OTHERS = {
    "half arithmetic": lambda: (
        af.fuse(lambda x, y: x * y + x - y, compute="f16"),
        af.ones(99, "f16"),
        af.ones(99),
    ),
    "bfloat arithmetic": lambda: (
        af.fuse(lambda x, y: x * y + x - y, compute="bf16"),
        af.ones(99, "bf16"),
        af.ones(99),
    ),
    "bytes": lambda: (af.fuse(lambda x: (x + x, x.astype("e5m2"))), af.ones(99, "e4m3")),
    "half matrices": lambda: (af.matmul, af.ones((99, 99), "f16"), af.ones((99, 99), "f16")),
    "convolution": lambda: (af.nn.functional.conv2d, af.ones((1, 4, 9, 9)), af.ones((8, 4, 3, 3))),
    "total in order": lambda: (lambda x: x.sum(accumulate="bf16"), af.ones(9000)),
}


def assert_compiles(target, function, *operands):
    machine = resolve_target(target)[1]
    compiler = nvrtc if machine.capability else hiprtc
    try:
        compiler.name()
    except af.DeviceError as error:
        pytest.skip(str(error))
    options = (
        nvrtc.options_for("GPU", machine.capability, 99_000)[0]
        if machine.capability
        else hiprtc.options_for(machine)
    )
    assert (
        machine.architecture in options[0]
    )  # machine code, since PTX would take instructions that do not exist
    kernels = af.explain(function, *operands, target=target)
    for kernel in kernels:
        image = compiler.compile(kernel.source, options)
        assert image.startswith(b"\x7fELF") and kernel.name.encode() in image
    return kernels


@pytest.mark.parametrize(("row", "format"), TABLE)
def test_every_op_and_format(row, format):
    operands = [af.ones((5, 70), format)] * len(getattr(row, "domains", "x"))
    assert assert_compiles("cuda:sm_90", lambda *xs: row.function(*xs).copy(), *operands)


@pytest.mark.parametrize("target", ["cuda:sm_90", "cuda:sm_75", "hip:gfx942"])
def test_every_problem(target):
    every = [*calls().values(), *(make() for make in OTHERS.values())]
    names = {kernel.name for call in every for kernel in assert_compiles(target, *call)}
    assert {"map_add", "reduce_sum", "reduce_products", "gemv_dots", "gemm_simt"} <= names
    assert "gemm_mma" in names


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_89", "cuda:sm_120", "hip:gfx1100"])
def test_the_instructions_of_other_gpus(target):
    assert all(assert_compiles(target, *make()) for make in OTHERS.values())


def test_hip_folds_no_product_into_a_conversion():
    """`v_fma_mixlo_f16` and its twin would add 0 to the product, and so lose the sign of a zero."""
    x, target = af.ones(99, "f16")[::2], "hip:gfx1100"
    (kernel,) = assert_compiles(target, af.multiply, x, x)
    image = hiprtc.compile(kernel.source, hiprtc.options_for(resolve_target(target)[1]))
    opcodes = {image[place + 2 : place + 4] for place in range(0, len(image), 4)}
    assert not opcodes & {b"\x21\xcc", b"\x22\xcc"}
