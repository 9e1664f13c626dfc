"""`einsum` against NumPy's in long double: random specs, strides and formats, and every method."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.kernels.cpu.tile_shapes import TileSpace
from tests.ops.contraction.support import assert_contracted, by_every_method, operand, operands_for, wide
from tests.support.devices import assert_same_bits, can_hold
from tests.support.grid import FORMATS, sampled
from tests.support.values import assert_rounded, values_of

INEXACT = [each for each in FORMATS if each.kind in "fc"]


def random_spec(generator, count):
    labels = list("abcdefg")[: generator.integers(1, 8)]
    terms = ["".join(generator.choice(labels, generator.integers(0, 5))) for _ in range(count)]
    used = sorted(set("".join(terms)))
    output = "".join(generator.permutation(used)[: generator.integers(0, len(used) + 1)])
    sizes = {
        label: int(
            generator.choice([1, 2, 3, 5, 8, 9, 17, 33], p=[0.1, 0.15, 0.15, 0.15, 0.15, 0.1, 0.1, 0.1])
        )
        for label in used
    }
    while np.prod([*sizes.values()]) > 300_000 or any(
        np.prod([sizes[each] for each in term]) > 30_000 for term in terms
    ):
        sizes[max(sizes, key=sizes.get)] //= 2
    return f"{','.join(terms)}->{output}", sizes


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=pytest.mark.whole_grid if n >= 60 else ()) for n in range(1000)]
)
def test_random_contractions(seed, device):
    generator = np.random.default_rng(seed)
    count, held = (
        generator.choice([1, 2, 2, 2, 2, 3, 4]),
        [each for each in INEXACT if can_hold(device, each)],
    )
    spec, sizes = random_spec(generator, count)
    formats = [
        held[generator.integers(len(held))] if generator.random() < 0.5 else af.float32 for _ in range(count)
    ]
    operands = operands_for(generator, spec, sizes, formats, device)
    result = af.einsum(spec, *operands)
    assert result.dtype is af.result_type(*operands, *operands)
    assert_contracted(result, spec, operands)


#: Each reaches another arrangement of axes, with ragged tiles.
CASES = {
    "dabfe,fc->edcba": {"a": 19, "b": 5, "c": 13, "d": 3, "e": 21, "f": 9},
    "aebd,ce->dcba": {"a": 40, "b": 3, "c": 5, "d": 32, "e": 17},
    "aged,cbfg->fedcba": {"a": 12, "b": 3, "c": 4, "d": 9, "e": 2, "f": 5, "g": 10},
    "dac,bcd->ba": {"a": 37, "b": 26, "c": 35, "d": 33},
    "zikl,zlkj->zji": {"z": 3, "i": 70, "j": 66, "k": 4, "l": 12},
    "ikz,kjz->ijz": {"z": 20, "i": 9, "j": 18, "k": 11},
    "abcd,db->ca": {"a": 20, "b": 9, "c": 8, "d": 40},
    "abcdefgh,hxfyc->ayxbdeg": dict.fromkeys("abcdefghxy", 2) | {"a": 5},
}
PAIRS = [
    ("f32", "f32"),
    ("f64", "f32"),
    ("complex64", "complex64"),
    ("f32", "complex64"),
    ("complex128", "f16"),
]
PAIRS += [("e2m1", "e2m3"), ("mxfp4", "bf16"), ("e4m3", "nvfp4")]


@pytest.mark.parametrize(("spec", "pair"), sampled(CASES, PAIRS, 1))
@pytest.mark.parametrize("strided", [False, True])
def test_every_method(spec, pair, strided, device):
    """The strided cases have an addend, and write to a view."""
    generator, sizes = np.random.default_rng(0), CASES[spec]
    operands = operands_for(generator, spec, sizes, pair, device, strided=strided)
    options, added, shape = {}, 0, [sizes[label] for label in spec.partition("->")[2]]
    if strided:
        addend, out = (
            operand(generator, shape, "e4m3", device),
            operand(generator, shape, af.result_type(*operands), device),
        )
        options, added = {"alpha": 0.75, "beta": -2, "addend": addend, "out": out}, -2 * wide(addend)
    names = []
    for name, result in by_every_method(spec, operands, **options):
        assert_contracted(result, spec, operands, options.get("alpha", 1), added)
        result[...] = 0
        names.append(name)
    assert "reduction" in names and (len(names) > 2 or device != "cpu")


@pytest.mark.parametrize("shape", [(5, 6, 7), (2, 300, 40), (3, 20_000, 2), (150, 130, 140)], ids=str)
def test_scale_and_bilinear_forms_of_plain_matrices(shape, device):
    generator = np.random.default_rng(1)
    a, b = (
        operand(generator, shape[:2], "complex64", device, strided=False),
        operand(generator, shape[1:], "f32", device, strided=False),
    )
    c = operand(generator, shape[::2], "complex64", device, strided=False)
    before, factor = wide(c), af.asarray(0.5, device=device)
    assert_contracted(af.einsum("ij,jk", a, b, alpha=1 - 2j), "ij,jk", (a, b), 1 - 2j)
    assert_contracted(
        af.einsum("ij,jk", a, b, alpha=factor, beta=factor, addend=c[0]), "ij,jk", (a, b), 0.5, before[0] / 2
    )
    assert af.einsum("ij,jk", a, b, alpha=2j, beta=1 + 1j, out=c) is c
    assert_contracted(c, "ij,jk", (a, b), 2j, (1 + 1j) * before)


TYPE_PAIRS = [
    ("f16", "f32"),
    ("bf16", "f32"),
    ("f32", "f32"),
    ("f32", "f16"),
    ("f32", "bf16"),
    ("f64", "f32"),
    ("f64", "f64"),
]


@pytest.mark.parametrize(
    ("data", "compute"), [*TYPE_PAIRS, ("complex64", "complex64"), ("complex128", "complex128")]
)
def test_pairs_of_data_and_compute_formats(data, compute, device):
    generator, spec = np.random.default_rng(2), "abkl,cldk->abcd"
    a, b, c = (
        af.asarray(generator.random(shape) * (1 + 0.5j if "complex" in data else 1), data, device=device)
        for shape in ((5, 6, 25, 40), (3, 40, 7, 25), (5, 6, 3, 7))
    )
    result = af.einsum(spec, a, b, compute=compute, alpha=1.5, beta=0.5, addend=c)
    total = np.float64 if af.finfo(compute).bits == 64 else np.float32
    assert result.dtype is a.dtype
    assert_contracted(result, spec, [each.astype(compute) for each in (a, b)], 1.5, wide(c) / 2, total)
    exact = 1.5 * np.einsum(spec, wide(a), wide(b)) + wide(c) / 2
    assert np.max(np.abs(wide(result) - exact) / np.abs(exact)) < 100 * max(
        af.finfo(each).eps for each in (data, compute)
    )


@pytest.mark.parametrize("spec", ["ikl,lkj->ij", "ij,ji->i", "ijk->kij", "ijk->j"])
def test_functions_of_the_operands(spec, device):
    operands = operands_for(
        np.random.default_rng(3),
        spec,
        {"i": 20, "j": 18, "k": 19, "l": 3},
        ["complex64"] * (1 + ("," in spec)),
        device,
    )
    for functions in ([af.conj, abs], [lambda x: af.exp(x.real * 0.5) + 1, lambda x: x * 3j]):
        chosen = functions[: len(operands)]
        applied = [af.fuse(function)(x) for function, x in zip(chosen, operands, strict=True)]
        assert_contracted(af.einsum(spec, *operands, unary=chosen, alpha=2), spec, applied, 2)
    assert len(af.explain(af.einsum, spec, *operands, unary=[af.conj] * len(operands))) == 1


PERMUTATIONS = [
    ((70, 90), (1, 0)),
    ((20, 33, 17), (2, 0, 1)),
    ((24, 40, 16), (1, 0, 2)),
    ((4, 18, 5, 48), (3, 2, 1, 0)),
    ((2,) * 13, (5, 12, 0, 7, 3, 1, 11, 2, 4, 10, 6, 9, 8)),
]
MOVED = [
    af.float32,
    af.bfloat16,
    af.float8_e4m3fn,
    af.float6_e2m3fn,
    af.int4,
    af.bool,
    af.int64,
    af.complex64,
    af.complex128,
    af.mxfp4,
]


@pytest.mark.parametrize(("case", "format"), sampled(PERMUTATIONS, MOVED, 2))
def test_permutations(case, format, device):
    (shape, axes), generator = case, np.random.default_rng(4)
    x, labels = operand(generator, shape, format, device, strided=False), list(range(len(shape)))
    expected = values_of(x).transpose(axes)
    result = af.einsum(x, labels, axes)
    assert af.ascontiguousarray(result) is result
    np.testing.assert_array_equal(values_of(result), expected)
    np.testing.assert_array_equal(values_of(af.ascontiguousarray(x.transpose(axes))), expected)
    out = operand(
        generator,
        expected.shape,
        "complex64" if format.kind == "c" else "f16",
        device,
        strided=len(shape) < 5,
    )
    exact = 0.5 * expected + 2 * wide(out)
    af.einsum(x, labels, axes, alpha=0.5, beta=2, out=out)
    assert_rounded(out, exact, 2.0**-20, np.float32)


@pytest.mark.parametrize("format", MOVED)
@pytest.mark.parametrize("shape", [(41, 50, 70), (131, 70, 130)], ids=["cut down", "searched"])
def test_permutations_in_many_tiles(shape, format):
    x = operand(np.random.default_rng(4), shape, format, "cpu", strided=False)
    for spec in ("abc->cba", "abc->bac"):
        np.testing.assert_array_equal(values_of(af.einsum(spec, x)), np.einsum(spec, values_of(x)))


def test_small_work_on_a_new_shape_waits_for_no_search(monkeypatch):
    searches, search = [], TileSpace.search
    monkeypatch.setattr(TileSpace, "search", lambda *given: searches.append(given) or search(*given))
    af.ones((213, 157)).T * 2
    af.einsum("abk,kcb->ca", af.ones((31, 29, 37)), af.ones((37, 23, 29)))
    assert not searches
    af.ones((2113, 1157)).T * 2
    assert searches


def test_large_outputs_that_bypass_the_caches():
    x = np.random.default_rng(5).integers(0, 9, (48, 2900, 48)).astype(np.float32)
    for spec in ("abc->cba", "abc->bac"):
        np.testing.assert_array_equal(af.einsum(spec, x).numpy(), np.einsum(spec, x))
    a, b = x[:6, :1000, :24].copy(), x[:40, :7, :6].copy()
    np.testing.assert_array_equal(af.einsum("kia,jbk->jiba", a, b).numpy(), np.einsum("kia,jbk->jiba", a, b))


def test_the_number_of_threads_changes_no_bit():
    a, b = operands_for(
        np.random.default_rng(6),
        "kalb,lck->",
        {"a": 40, "b": 50, "c": 60, "k": 30, "l": 31},
        ["f32"] * 2,
        "cpu",
    )
    threads, results = af.get_num_threads(), []
    for count in (1, 3, threads):
        af.set_num_threads(count)
        results.append(af.einsum("kalb,lck->bca", a, b))
    assert_same_bits(*results[:2])


def test_integers_and_bools(device):
    generator, spec = np.random.default_rng(7), "ikl,ljk,j->ji"
    for format in ("int8", "uint4", "int64", "bool"):
        operands = operands_for(generator, spec, {"i": 20, "j": 18, "k": 9, "l": 3}, [format] * 3, device)
        exact = np.einsum(spec, *map(values_of, operands))
        assert af.einsum(spec, *operands).tolist() == af.asarray(exact).astype(format).tolist()
        if format != "bool":
            assert af.einsum(spec, *operands, dtype=af.int64, alpha=3).tolist() == (3 * exact).tolist()


def test_precision_is_lowered_only_on_request(device):
    ones = af.ones((20, 30), "bf16", device=device)
    assert af.einsum("ij,ji", ones, ones.T.copy()).item() == 600
    assert af.einsum("ij,ji", ones, ones.T.copy(), accumulate="bf16").item() == 256
    # An intermediate of 30 * 257 is neither stored in bfloat16 nor rounded by compute=.
    x = af.asarray([256, 1], "bf16", device=device)
    assert (
        af.einsum("i,ik,k", x, ones[:2], ones[0], dtype="f32", compute="bf16", optimize=False).item() == 7710
    )
    a, b = (operand(np.random.default_rng(8), shape, "f32", device) for shape in ((3, 64, 5), (64, 4)))
    rounded = af.quantize(a, "mxfp4", axis=1), af.quantize(b, "mxfp4", axis=0)
    assert_contracted(af.einsum("akb,kc->cab", a, b, compute="mxfp4"), "akb,kc->cab", rounded)
    assert af.einsum("akb,kc->cab", a, b, dtype="mxfp8").dtype is af.mxfp8


def test_cases_that_other_libraries_got_wrong(device):
    out = af.full((1, 2), af.nan, device=device)
    for beta in (0, af.zeros((), device=device)):
        out[...] = af.nan
        assert af.einsum(
            "ij,jk", af.ones((1, 0), device=device), af.ones((0, 2), device=device), beta=beta, out=out
        ).tolist() == [[0, 0]]
    a, b = af.full((1, 2), 100, af.int8, device=device), af.full((2, 1), 2, af.int8, device=device)
    assert af.einsum("ij,jk", a, b, dtype=af.int32).item() == 400
    identity = af.eye(3, device=device)
    chain = [each for n in range(55) for each in (identity, [n, n + 1])]
    assert af.einsum(*chain).tolist() == identity.tolist()
    z = af.asarray([1 + 2j], device=device)
    assert af.einsum("i,i", z, z.conj()).item() == 5


def test_operands_that_overlap_the_output(device):
    x = af.arange(36, dtype=af.float32, device=device).reshape(6, 6)
    values = values_of(x)
    af.einsum("ij,kj->ki", x, x, beta=1, addend=x.T, out=x)
    np.testing.assert_array_equal(values_of(x), expected := values @ values.T + values.T)
    af.einsum("ij->ji", x, beta=2, out=x)
    np.testing.assert_array_equal(values_of(x), expected.T + 2 * expected)


def test_a_diagonal_of_blocks_counts_as_a_block_operand():
    x = af.asarray([[1.5, 0], [0, 1 / 3]], af.q8_0)
    assert af.einsum("ii,i->", x, af.ones(2, "bf16")).dtype is af.bfloat16
    assert af.einsum("ii,i->", x, af.ones(2), compute=af.mxfp4).item() == np.trace(values_of(x))
