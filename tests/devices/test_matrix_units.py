"""Products and attention on tensor cores and matrix cores, and the GEMV on packed codes, against float64."""

import numpy as np
import pytest

import anyfloat as af
import anyfloat.nn.functional as F
from tests.kernels.gemm.test_matmul import check, operand
from tests.support.values import values_of

pytestmark = pytest.mark.only_on("cuda:*", "hip:*")

SCALED_FP8 = af.BlockFormat("e4m3", (32, 32), "float32")
BY_CHANNEL = af.BlockFormat("int8", None, "float32")
ZERO_POINTS = af.BlockFormat("uint4", 64, "float16", zero_point="uint4")


def first_kernel(function, *operands, **options):
    return af.explain(function, *operands, **options)[0]


def assert_on_matrix_units(gpu, kind, *operands, **options):
    """A GPU that lacks a kind computes the same in another way."""
    has_kind = af.ones(1, device=gpu).device._driver.target.has(f"{kind}_matrices")
    kernel = first_kernel(af.matmul, *operands, **options)
    assert "cublas" in kernel.name.lower() or (f"add_{kind}_matrices" in kernel.source) == has_kind


@pytest.mark.parametrize(
    ("left", "right", "kind"),
    [
        ("f16", "f16", "half"),
        ("bf16", "bf16", "bfloat"),
        ("f16", "e2m1", "half"),
        ("bf16", "mxfp4", "bfloat"),
        ("int8", "int4", "byte"),
    ],
)
@pytest.mark.parametrize("shape", [(20, 70, 131), (72, 1096, 136)], ids=str)
def test_every_orientation_of_plain_operands(left, right, kind, shape, gpu):
    """Blocks run along memory, so in one orientation their scales cannot be taken out of the sum."""
    generator = np.random.default_rng(0)
    for transposed in (False, True):
        a = operand(generator, shape[:2], left, gpu, transposed=transposed)
        b = operand(generator, shape[1:], right, gpu, transposed=transposed)
        dtype = af.int32 if kind == "byte" else af.float32
        assert_on_matrix_units(gpu, kind, a, b, dtype=dtype)
        check(a, b, dtype=dtype)


@pytest.mark.parametrize(
    ("left", "right", "kind"),
    [
        ("f16", "q4_0", "half"),
        ("bf16", "nvfp4", "bfloat"),
        ("f16", "q4_k", "half"),
        ("q4_1", "bf16", "bfloat"),
        ("f16", ZERO_POINTS, "half"),
        (SCALED_FP8, SCALED_FP8, "bfloat"),
        ("q8_0", "q5_1", "byte"),
        (BY_CHANNEL, "iq4_nl", "byte"),
        ("mxint8", "q6_k", "bfloat"),
    ],
    ids=str,
)
def test_block_scales_are_applied_to_the_sums(left, right, kind, gpu):
    generator = np.random.default_rng(1)
    a, b = (
        af.asarray(
            generator.normal(size=(lines, 300)) * generator.uniform(0.1, 9, (lines, 1)), format, device=gpu
        )
        for lines, format in ((40, left), (130, right))
    )
    assert_on_matrix_units(gpu, kind, a, b.T)
    check(a, b.T, dtype=af.float32)


def test_sums_of_positive_terms_keep_the_bound(gpu):
    """Left in the unit's own accumulators, these would come out low by some 60 times the bound."""
    generator = np.random.default_rng(2)
    a, b = (af.asarray(generator.uniform(0.5, 1, (32, 8192)), "f16", device=gpu) for _ in range(2))
    expected = values_of(a) @ values_of(b).T
    got = af.matmul(a, b.T, dtype=af.float32)
    is_ours = first_kernel(af.matmul, a, b.T, dtype=af.float32).name == "gemm_mma"
    assert np.abs(values_of(got) / expected - 1).max() < (12 * 2.0**-24 if is_ours else 8192 / 16 * 2.0**-22)


@pytest.mark.parametrize(("first", "second"), [(2.0**125, 2.0**-120), (2.0**-130, 2.0**110), (1, 2.0**-135)])
@pytest.mark.parametrize("format", ["bf16", "mxfp8_e5m2"])
def test_extreme_scales_lose_nothing(format, first, second, gpu):
    generator = np.random.default_rng(3)
    a = af.asarray(generator.uniform(-1, 1, (8, 64)) * first, format, device=gpu)
    for transposed in (False, True):
        values = generator.uniform(-1, 1, (16, 64) if transposed else (64, 16)) * second
        b = af.asarray(values, "mxfp8", device=gpu)
        check(a, b.T if transposed else b, dtype=af.float32)


@pytest.mark.only_on("cuda:*", "hip:*", "webgpu:*")
@pytest.mark.parametrize(
    "format",
    ["q4_0", "q4_k", "nf4", "nvfp4", "int4", "q5_1", "q6_k", "mxfp6", "q8_0", "e4m3", ZERO_POINTS],
    ids=str,
)
def test_gemv_decodes_codes_in_their_words(format, gpu):
    generator = np.random.default_rng(4)
    rows, depth = (1, 1024) if af.dtype(format).bits != 8 else (3, 160)
    w = operand(generator, (depth, 21), format, gpu, transposed=True)
    x = operand(generator, (rows, depth), "bf16", gpu)
    assert first_kernel(af.matmul, x, w, dtype=af.float32).name == "gemv_dots"
    check(x, w, dtype=af.float32)


def attended(q, k, v, seen):
    q, k, v = map(values_of, (q, k, v))
    k, v = (np.repeat(each, len(q) // len(k), axis=0) for each in (k, v))
    with np.errstate(invalid="ignore"):
        scores = np.where(seen, q @ k.mT / np.sqrt(q.shape[-1]), -np.inf)
        weights = np.nan_to_num(np.exp(scores - scores.max(-1, keepdims=True)))
        return np.nan_to_num(weights @ np.nan_to_num(v) / weights.sum(-1, keepdims=True))


@pytest.mark.parametrize(
    ("format", "cache", "heads", "queries", "keys", "features", "kind"),
    [
        ("bf16", "bf16", (2, 1), 70, 70, (64, 64), "causal"),
        ("f16", "f16", (1, 1), 9, 45, (24, 40), "masked"),
        ("f16", "e4m3", (4, 2), 1, 700, (32, 32), "plain"),
        ("f16", "f16", (1, 1), 3, 600, (128, 128), "masked"),
    ],
)
def test_attention_is_within_a_rounding_of_float64(format, cache, heads, queries, keys, features, kind, gpu):
    """What is masked holds NaN, and one row sees nothing."""
    generator = np.random.default_rng(5)
    shapes = [(heads[0], queries, features[0]), (heads[1], keys, features[0]), (heads[1], keys, features[1])]
    arrays = [generator.normal(size=shape) * 2 for shape in shapes]
    seen = np.tri(queries, keys, dtype=bool) if kind == "causal" else np.ones((queries, keys), bool)
    if kind == "masked":
        seen = (
            (generator.random(seen.shape) < 0.7) & (np.arange(keys) != 7) & (np.arange(queries) != 1)[:, None]
        )
        arrays[1][:, 7] = arrays[2][:, 7] = np.nan
    q, k, v = (af.asarray(x, own, device=gpu) for x, own in zip(arrays, (format, cache, cache), strict=True))
    mask = af.asarray(seen, device=gpu) if kind == "masked" else None

    def attention():
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=kind == "causal", enable_gqa=True)

    names = [each.name for each in af.explain(attention) if each.name.startswith("attention")]
    has_unit = q.device._driver.target.has("bfloat_matrices" if format == "bf16" else "half_matrices")
    assert names[0] == ("attention_mma" if has_unit else "attention_simt")
    assert (names[-1] == "attention_merge") == (keys > 256) and len(names) <= 3
    tolerance = af.finfo(format).eps
    np.testing.assert_allclose(
        values_of(attention()), attended(q, k, v, seen), rtol=0.51 * tolerance, atol=0.02 * tolerance
    )
