"""Products keep subnormal operands, terms and totals, whatever instruction multiplies them."""

from dataclasses import replace

import numpy as np
import pytest

import anyfloat as af
from anyfloat import ir
from anyfloat.backends.cpu import llvm, targets
from tests.support.processes import run_python
from tests.support.values import values_of


def scaled(format, shape, exponents, generator):
    """Small integers times a power of two for each row, so that float32 holds every sum of products."""
    integers = generator.integers(-6, 7, shape)
    values = integers * 2.0 ** np.resize(exponents, shape[0])[:, None]
    return af.asarray(values).astype(format)


def cases():
    """Left operands and transposed right ones, whose products are exact."""
    generator = np.random.default_rng(0)
    yield af.full((256, 256), 2.0**-130, "bf16"), af.full((256, 256), 2.0**100, "bf16")
    for formats, left, right in [
        (("bf16", "bf16"), [20] * 50 + [-133], [0, 90]),  # a few subnormal operands
        (("bf16", "bf16"), [-70, 0, -66], [-60] * 70 + [-75]),  # subnormal products of normal ones
        (("e4m3", "bf16"), [-9], [-120, 0]),
        (("mxfp8", "bf16"), [0] * 30 + [-136, -134, -130, -110], [60]),  # below bfloat16
        (("mxfp4", "mxfp8_e5m2"), [100], [0] * 40 + [-143, -133]),
        (("block[uint8:32:e8m0:element_scale=0.00390625]", "bf16"), [-135], [50]),
    ]:
        yield scaled(formats[0], (70, 75), left, generator), scaled(formats[1], (150, 75), right, generator)
    # Each product is normal, and their sum is not.
    near = af.tile(af.asarray([[129, -128]], "bf16"), (70, 32)) * 2.0**-67
    yield near, af.full((90, 64), 2.0**-66, "bf16")


def assert_exact(left, right, device="cpu"):
    expected = values_of(left) @ values_of(right).T
    left, right = left.to_device(device), right.to_device(device)
    np.testing.assert_array_equal(af.matmul(left, right.T, dtype="f32").numpy(), expected)
    if not isinstance(left.dtype, af.BlockFormat) and not isinstance(right.dtype, af.BlockFormat):
        np.testing.assert_array_equal(
            af.matmul(left.T.copy().T, right.T.copy(), dtype="f32").numpy(), expected
        )


@pytest.mark.parametrize("number", range(8))
@pytest.mark.only_on("cpu", "cuda:*", "hip:*")
def test_subnormals_are_kept(number, device):
    assert_exact(*list(cases())[number], device)


def flushed(x):
    return ir.select(abs(x) < 2.0**-126, ir.copy_sign(x.like(0), x), x)


def pair_products(total, first, second):
    """VDPBF16PS as Intel's manual gives it: two fused multiply-adds, the odd elements first, that flush."""
    for half in (lambda bits: bits & 0xFFFF0000, lambda bits: bits << 16):
        left, right = (flushed(half(each.bitcast(ir.u32)).bitcast(ir.f32)) for each in (first, second))
        total = flushed(ir.multiply_add(left, right, flushed(total)))
    return total


def stand_in(instruction):
    """Give this process's CPU a product of pairs. It must come before the first kernel."""
    host = targets.host()
    target = replace(host, instructions=host.instructions - {"amx"} | {"bf16_dot"})
    real = ir.instruction

    def chosen(feature, name, result, *arguments, **options):
        return (
            instruction(*arguments)
            if feature == "bf16_dot"
            else real(feature, name, result, *arguments, **options)
        )

    targets.host = lambda: target
    ir.instruction = chosen


def with_stand_in(instruction, program, tmp_path, **variables):
    opening = f"from {__name__} import *\nstand_in({instruction})\n"
    return run_python(opening + program, ANYFLOAT_CACHE_DIR=tmp_path, **variables)


@pytest.mark.slow
def test_they_are_kept_where_the_instruction_flushes(tmp_path):
    with_stand_in("pair_products", "for case in cases(): assert_exact(*case)", tmp_path)


@pytest.mark.slow
def test_ordinary_data_takes_the_instruction_and_only_tiles_with_tiny_data_do_not(tmp_path):
    program = """
generator = np.random.default_rng(0)
values = generator.normal(size=(200, 101)) * 10.0 ** generator.integers(-9, 3, (200, 1))
values[:, 32:64] = 0
for format in ("bf16", "e4m3", "mxfp8"):
    x = af.asarray(values).astype(format)
    assert not af.matmul(x, x.T, dtype="f32").any()
x = af.asarray(values).astype("bf16")
y = x.copy()
y[100, 7] = 2.0**-130
rows = af.nonzero(af.matmul(y, x.T, dtype="f32").any(1))[0].tolist()
assert 100 in rows and len(rows) <= 32, rows
"""
    with_stand_in("lambda total, first, second: total", program, tmp_path)


@pytest.mark.slow
def test_the_choice_does_not_depend_on_the_cores(tmp_path):
    """This stand-in adds nothing, so the results show which tiles took it."""
    program = """
import hashlib
target = replace(targets.host(), cores={0}, level2_bytes={1})
targets.host = lambda: target
generator = np.random.default_rng(0)
values = generator.normal(size=(300, 1100)) * np.where(generator.random((300, 1100)) < 1e-5, 2.0**-110, 1)
x = af.asarray(values).astype("bf16")
result = af.matmul(x, x.T, dtype="f32").numpy()
assert 0.05 < (result == 0).mean() < 0.95
print(hashlib.sha256(result).hexdigest())
"""
    digests = {
        with_stand_in("lambda total, first, second: total", program.format(*machine), tmp_path)
        for machine in [(1, 1 << 20), (16, 1 << 18)]
    }
    assert len(digests) == 1


@pytest.mark.parametrize(("format", "is_checked"), [("bf16", True), ("mxfp8", True), ("e5m2", False)])
def test_the_real_instruction_compiles_with_its_totals_in_registers(format, is_checked, monkeypatch):
    base = targets.CLASSES["avx512"]
    monkeypatch.setitem(targets.CLASSES, "zen", replace(base, instructions=base.instructions | {"bf16_dot"}))
    x = af.ones((200, 256), format)
    kernels = af.explain(lambda: af.matmul(x, x.T, dtype="f32"), target="cpu:zen")
    _, multiplying = (
        llvm.emit(each.source, "x86_64-unknown-linux-gnu", "znver4", "", assembly=True).decode()
        for each in kernels
    )
    loops = [block for block in multiplying.split("\n.LBB") if "vdpbf16ps" in block]
    unrolled = max(loops, key=lambda block: block.count("vdpbf16ps")).partition("\n\tj")[0]
    assert unrolled.count("vdpbf16ps") == 8 * 24
    assert not any("zmm" in line and ("(%rsp)" in line or "(%rbp)" in line) for line in unrolled.splitlines())
    assert ("vfmadd" in multiplying) == is_checked


@pytest.mark.parametrize("format", ["mxint8", "mxfp4"])
def test_products_in_integers_keep_them_where_the_scales_product_underflows(format):
    generator = np.random.default_rng(0)
    assert_exact(
        scaled("mxint8", (2, 256), [-74], generator), scaled(format, (40, 256), [-74, 100], generator)
    )
