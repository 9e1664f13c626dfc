"""Operands that share buffers. tests/emulation/webgpu_rules.py checks each bind group that these make."""

import numpy as np
import pytest

import anyfloat as af
from tests.emulation import webgpu_rules

pytestmark = pytest.mark.only_on("webgpu")


def square(xp, x):
    x[...] = x * x


def update_with_itself(xp, x):
    x += x


def update_with_another_part(xp, x):
    x[1:4, 3:] -= x[8:11, :-3]


def copy_a_part(xp, x):
    x[:8] = x[8:]


def write_over_the_second_operand(xp, x):
    xp.subtract(x[2], x[3], out=x[3])


def choose_among_parts(xp, x):
    x[0] = xp.where(x[1] > x[2], x[1], x[3])


def multiply_into_a_part(xp, x):
    xp.matmul(x[:2, :2], x[2:4], out=x[4:6])


def multiply_by_the_transpose(xp, x):
    x[:, :16] = x[:, :2] @ x[:, :2].T


def scatter_a_part(xp, x):
    x[[5, 1, 3]] = x[8:11]


def accumulate_at_indices(xp, x):
    xp.add.at(x, [1, 0, 1], x[8:11])


@pytest.mark.parametrize("format", ["float32", "bf16", "e4m3", "int4", "int64"])
@pytest.mark.parametrize(
    "write",
    [
        square,
        update_with_itself,
        update_with_another_part,
        copy_a_part,
        write_over_the_second_operand,
        choose_among_parts,
        multiply_into_a_part,
        multiply_by_the_transpose,
        scatter_a_part,
        accumulate_at_indices,
    ],
)
def test_operands_in_one_buffer(write, format, gpu):
    for columns in (64, 37):
        values = np.random.default_rng(0).integers(-1, 2, (16, columns))
        x = af.asarray(values, format, device=gpu)
        write(af, x)
        write(np, values)
        assert x.tolist() == values.tolist()


def test_one_kernel_with_every_way_of_sharing(gpu):
    function = af.fuse(lambda a, b: (a + b, a - 2 * b))
    for pattern in np.ndindex(1, 2, 3, 4):
        values = np.random.default_rng(1).integers(-9, 9, (4, 4, 64)).astype(np.float32)
        buffers = [af.asarray(each, device=gpu) for each in values]
        a, b, *outs = (buffers[number][row] for row, number in enumerate(pattern))
        function(a, b, out=tuple(outs))
        a, b, first, second = (values[number][row] for row, number in enumerate(pattern))
        first[:] = a + b
        second[:] = a - 2 * b
        assert [each.tolist() for each in buffers] == values.tolist()


@pytest.mark.parametrize("format", ["float32", "e4m3"])
def test_updates_of_more_buffers_than_bindings(format, gpu):
    """Each buffer is read under two names and written under a third, and some of them are pooled."""
    count = af.ones(1, device=gpu).device._driver.target.max_buffers + 3
    values = np.random.default_rng(2).integers(-4, 4, (count, 2, 9)).astype(np.float32)
    buffers = [af.asarray(each, format, device=gpu) for each in values]
    firsts, seconds = ([each[row] for each in buffers] for row in (0, 1))
    function = af.fuse(lambda *xs: tuple(xs[n] + xs[-1 - n] for n in range(count)))
    function(*firsts, *seconds, out=tuple(firsts))
    values[:, 0] += values[::-1, 1]
    assert [each.tolist() for each in buffers] == values.tolist()


def test_a_replay_whose_arguments_come_to_share_a_buffer(gpu):
    @af.jit
    def step(x, y):
        z = (x + y) * (x - 2 * y) + x * x
        z += y
        return z

    values = np.arange(128, dtype=np.float32).reshape(2, 64) % 7
    both = af.asarray(values, device=gpu)
    apart = [af.asarray(each, device=gpu) for each in values]
    for x, y in (apart, apart, both, (apart[0], apart[0]), apart):
        a, b = x.numpy(), y.numpy()
        assert step(x, y).tolist() == ((a + b) * (a - 2 * b) + a * a + b).tolist()


def test_block_operands_in_one_buffer(gpu):
    values = np.random.default_rng(3).integers(-2, 3, (4, 64)).astype(np.float32)
    x = af.asarray(values, "mxfp4", device=gpu)
    assert (x @ x.T).tolist() == (values @ values.T).tolist()
    x[:2] = x[2:]
    assert (x * x).tolist() == (values[[2, 3, 2, 3]] ** 2).tolist()


def test_what_is_compiled_is_what_explain_shows(gpu, monkeypatch):
    x = af.ones(77, "e3m3", device=gpu)
    device = x.device._driver.commands.device
    compiled = []

    def create(*, code, create=device.create_shader_module):
        compiled.append(code)
        return create(code=code)

    monkeypatch.setattr(device, "create_shader_module", create)
    (kernel,) = af.explain(af.fuse(lambda x: af.floor(abs(x)) * x - x), x)
    assert compiled == [kernel.source]


@pytest.mark.parametrize("second", ["storage", "read-only-storage"])
def test_the_rules_are_enforced(second, gpu):
    commands = af.ones(1, device=gpu).device._driver.commands
    entries = [
        {"binding": number, "visibility": "COMPUTE", "buffer": {"type": type}}
        for number, type in enumerate(("uniform", "storage", second))
    ]
    layout = commands.device.create_bind_group_layout(entries=entries)
    with pytest.raises(AssertionError, match=f"bound as storage and {second}"):
        commands.bind_group(layout, 16, [commands.new_handle(64)] * 2)
    with pytest.raises(AssertionError, match="not enabled"):
        webgpu_rules.check_shader("fn sum() -> u32 { return subgroupAdd(1u); }", 0)
