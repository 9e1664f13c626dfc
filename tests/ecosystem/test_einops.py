"""einops on tensors, through its Array API module."""

import pytest

import anyfloat as af
from tests.ecosystem.support import FLOATS, assert_agrees

einops = pytest.importorskip("einops.array_api")


def moved(a):
    packed, shapes = einops.pack([a.x, a.line], "rows *")
    return [
        einops.rearrange(a.x, "(a b) c -> b (c a)", b=3),
        einops.rearrange([a.x, a.y], "n a c -> a (n c)"),
        einops.repeat(a.x, "a c -> a (c r) 2", r=2),
        packed,
        einops.unpack(packed, shapes, "rows *"),
    ]


@pytest.mark.parametrize("format", ["float32", "bfloat16", "e4m3"])
def test_rearrange_repeat_pack_and_unpack(format, device):
    assert_agrees(moved, format, tolerance=0, device=device)


@pytest.mark.parametrize("format", [*FLOATS, "e4m3"])
@pytest.mark.parametrize("how", ["sum", "mean", "max", "min", "prod"])
def test_reduce(how, format):
    tolerance = None if format in FLOATS else af.finfo(format).eps / 2
    assert_agrees(lambda a: einops.reduce(a.x, "(a b) c -> a c", how, b=3), format, tolerance=tolerance)


def test_the_format_and_the_gradient_are_kept():
    assert einops.rearrange(af.ones((2, 4), "e2m1"), "a b -> (b a)").dtype is af.float4_e2m1fn
    assert af.grad(lambda x: einops.repeat(x, "a -> a 3").sum())(af.ones(2)).tolist() == [3, 3]
