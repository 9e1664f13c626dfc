"""Reductions give the same bits without subgroups, and with them however threads are dealt to lanes."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import anyfloat as af
from anyfloat.backends.webgpu.adapters import adapters
from tests.support.processes import run_python

pytestmark = pytest.mark.only_on("webgpu")

#: What a shader is told of its thread's index, and of the size of its subgroup.
DEALS = {
    "in order": ("index", "real_size"),
    "transposed": ("(index >> 4u) | ((index & 15u) << 4u)", "real_size"),
    "lane bits swapped": ("(index & ~6u) | ((index << 1u) & 4u) | ((index >> 1u) & 2u)", "real_size"),
    "one pair swapped": ("select(index, 7u - index, index == 3u || index == 4u)", "real_size"),
    "partly empty": ("index", "128u"),
}


def reductions(xp, device):
    """One of each kernel that merges across threads, with teams of each size and states of each width."""
    values = np.random.default_rng(0).normal(size=(40, 2048)).astype(np.float32)
    x = xp.asarray(values, device=device)
    return [
        xp.sum(x),
        xp.sum(x[:, :9], axis=1),
        xp.sum(xp.reshape(x, (-1, 16)), axis=0),
        xp.sum(xp.asarray((values * 1e12).astype(np.int64), device=device), axis=1),
        xp.argmax(x, axis=1),
        xp.any(x > 3.4, axis=1),
        xp.var(x[:, :500], axis=1),
        x[0] @ x.T,
        x[:2] @ x.T,  # its totals fill 16 KiB
    ]


def results_after(setup, without=""):
    """Whether the adapter then has subgroups, and the reductions' results."""
    if setup and "subgroup" not in adapters()[0].features:
        pytest.skip("needs an adapter with subgroups")
    program = f"""
        import json, sys
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        from tests.devices.test_webgpu_subgroups import DEALS, reductions
        from tests.emulation.webgpu_subgroups import install
        from tests.support.devices import capabilities
        {setup}
        results = [each.tolist() for each in reductions(af, "webgpu")]
        print(json.dumps([capabilities("webgpu").details["subgroups"], results]))
    """
    return json.loads(run_python(program, ANYFLOAT_WEBGPU_WITHOUT=without))


@cache
def without_subgroups():
    has_subgroups, results = results_after("", without="subgroups")
    assert has_subgroups == "no"
    return results


def test_the_results_without_subgroups_are_right(gpu):
    for got, expected in zip(without_subgroups(), reductions(np, "cpu"), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-4)
        else:
            assert got == expected.tolist()


@pytest.mark.parametrize("deal", DEALS)
def test_any_deal_of_lanes_gives_the_same_bits(deal, gpu):
    assert results_after(f"install(*DEALS[{deal!r}])") == ["yes", without_subgroups()]


def test_the_least_workgroup_memory_is_enough(gpu):
    setup = "install(shared_bytes=16 << 10)"
    assert results_after(setup) == ["yes", without_subgroups()]


def test_lanes_in_order_are_shuffled(gpu):
    """Spoiling the shuffles of states must spoil the sums, or the other tests would not be of subgroups."""
    spoil = "lambda source: source.replace('(subgroupShuffleXor(', '(0u * subgroupShuffleXor(')"
    _, results = results_after(f"install(edit={spoil})")
    assert all(got != right for got, right in zip(results, without_subgroups(), strict=True))


def test_subgroups_are_enabled_where_the_compiler_allows_and_else_unused(gpu):
    driver = af.ones(1, device=gpu).device._driver
    sources = [each.source for each in af.explain(reductions, af, gpu)]
    using = [source for source in sources if "subgroup" in source]
    assert bool(using) == (driver.capabilities.details["subgroups"] == "yes")
    assert all(source.splitlines()[1] == "enable subgroups;" for source in using)
