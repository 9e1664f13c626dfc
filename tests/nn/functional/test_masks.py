"""Nothing that a mask hides reaches a result or a gradient, be it NaN, infinite or huge.

The oracle is the same call with harmless numbers in the hidden places, or with those places removed.
"""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from anyfloat.nn import functional as F
from anyfloat.nn.functional.attention import blockwise
from tests.support.attention import cut_scores
from tests.support.values import values_of

attend = F.scaled_dot_product_attention
POISONS = (np.nan, np.inf, -np.inf, 3e38)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def at(shape, index):
    places = np.zeros(shape, bool)
    places[index] = True
    return places


def outcomes(function, tensors, order, parameters=()):
    """The result, the gradients of a loss, and with `order=2` the gradients of those."""

    def loss(*given):
        af.random.seed(0)
        result = function(*given).astype("f32")
        return (result + result * result / 4).sum()

    def of_gradients(*given):
        return sum((each + each * each).sum() for each in af.grad(loss, numbers)(*given))

    numbers = tuple(range(len(tensors)))
    leaves = [each.detach().requires_grad_() for each in tensors]
    for each in parameters:
        each.grad = None
    loss(*leaves).backward()
    af.random.seed(0)
    found = [function(*tensors).detach(), *(each.grad for each in (*leaves, *parameters))]
    return [*found, *(af.grad(of_gradients, numbers)(*tensors) if order == 2 else ())]


def assert_hidden(function, arrays, places, device, *, order=2, format="f32", tolerance=2e-5, parameters=()):
    """`places` has a mask of what is hidden, or None, for each array. Those places get gradients of 0."""

    def run(fill):
        filled = (
            x if is_hidden is None else np.where(is_hidden, np.float32(fill), x)
            for x, is_hidden in zip(arrays, places, strict=True)
        )
        tensors = [af.asarray(each, format, device=device) for each in filled]
        return [values_of(each.detach()) for each in outcomes(function, tensors, order, parameters)]

    expected = run(0.5)
    assert all(np.isfinite(each).all() for each in expected) and expected[1].any()
    for poison in POISONS:
        found = run(poison)
        for number, (one, other) in enumerate(zip(found, expected, strict=True)):
            margin = tolerance * max(np.abs(other).max(), 1)
            np.testing.assert_allclose(one, other, rtol=0, atol=margin, err_msg=f"{poison}, outcome {number}")
        for gradient, is_hidden in zip(found[1:], places, strict=False):
            assert is_hidden is None or not gradient[is_hidden].any()


# Losses


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
def test_an_ignored_row_of_minus_infinity_gets_a_gradient_of_zero(wrap, device):
    labels = af.asarray([0, -100], device=device)
    gradient = wrap(af.grad(lambda x: F.cross_entropy(x, labels)))
    for hidden in (1.0, -np.inf, np.nan):
        logits = af.asarray([[0, 0], [hidden, hidden]], "f32", device=device)
        assert gradient(logits).tolist() == [[-0.5, 0.5], [0, 0]]


LABELLED = {
    "plain": F.cross_entropy,
    "smoothed": lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1, reduction="none"),
    "in two steps": lambda x, y: F.nll_loss(F.log_softmax(x, 1), y),
    "nll_loss": F.nll_loss,
}


@pytest.mark.parametrize("loss", LABELLED)
def test_ignored_rows_reach_nothing(loss, device):
    labels = af.asarray([2, -100, 0], device=device)
    assert_hidden(lambda x: LABELLED[loss](x, labels), [normal(3, 4)], [at((3, 4), 1)], device)


def test_rows_whose_class_weighs_nothing_reach_nothing(device):
    labels, weight = af.asarray([2, 1, 0], device=device), af.asarray([1.0, 0, 2, 1], device=device)
    assert_hidden(lambda x: F.cross_entropy(x, labels, weight), [normal(3, 4)], [at((3, 4), 1)], device)


def test_the_weight_of_a_class_that_no_row_has_reaches_nothing(device):
    """Weights are often one over a class's count."""
    x, labels = af.zeros((1, 2), device=device), af.asarray([0], device=device)
    weight = af.asarray([2, np.inf], "f32", device=device)
    loss, gradient = af.value_and_grad(lambda x: F.cross_entropy(x, labels, weight))(x)
    assert loss.item() == pytest.approx(np.log(2)) and gradient.tolist() == [[-0.5, 0.5]]


@pytest.mark.parametrize("loss", LABELLED)
def test_a_batch_that_is_all_ignored_has_a_gradient_of_zero(loss, device):
    x, labels = af.full((2, 3), np.nan, device=device), af.full(2, -100, device=device)
    assert not af.grad(lambda x: LABELLED[loss](x, labels).sum())(x).any()


@pytest.mark.parametrize("loss", [F.cross_entropy, F.kl_div, F.kl_div_with_logits])
def test_rows_whose_target_is_all_zero_reach_nothing(loss, device):
    target = af.asarray([[0.25, 0, 0.75], [0, 0, 0]], device=device)
    assert_hidden(lambda x: loss(x, target), [normal(2, 3)], [at((2, 3), 1)], device)


@pytest.mark.parametrize("loss", [F.binary_cross_entropy, F.binary_cross_entropy_with_logits])
def test_elements_of_weight_zero_reach_nothing(loss, device):
    weight, hidden = af.asarray([1.0, 0, 2], device=device), at(3, 1)
    arrays = [np.float32([0.25, 0.5, 0.625]), np.float32([0.5, 0.5, 0.75])]
    assert_hidden(lambda x, y: loss(x, y, weight), arrays, [hidden, hidden], device)


def test_a_certain_logit_that_is_right_costs_nothing(device):
    x, y = af.asarray([np.inf, -np.inf], "f32", device=device), af.asarray([1.0, 0.0], device=device)
    loss, gradient = af.value_and_grad(lambda x: F.binary_cross_entropy_with_logits(x, y))(x)
    assert (loss.item(), gradient.tolist()) == (0, [0, 0])


def test_the_weight_of_positives_reaches_no_negative(device):
    x, weight = af.zeros(1, device=device), af.full(1, np.inf, device=device)
    loss = af.value_and_grad(lambda y: F.binary_cross_entropy_with_logits(y, x, pos_weight=weight))
    assert [each.item() for each in loss(x)] == pytest.approx([np.log(2), 0.5])


# Attention

SEEN = np.array([[1, 1, 0, 0, 1], [0, 0, 0, 0, 0], [0, 1, 0, 1, 1]], bool)


def as_floats(seen):
    return np.where(seen, normal(*seen.shape, seed=9), -np.inf).astype(np.float32)


@pytest.mark.parametrize("block", [1 << 20, 6])
@pytest.mark.parametrize("kind", ["bool", "float"])
def test_hidden_keys_and_values_and_blind_queries_reach_nothing(kind, block, device, monkeypatch):
    cut_scores(monkeypatch, block)
    mask = af.asarray(SEEN if kind == "bool" else as_floats(SEEN), device=device)
    arrays = [normal(4, 3, 9), normal(2, 5, 9, seed=1), normal(2, 5, 9, seed=2)]
    places = [at(x.shape, np.s_[:, n]) for x, n in zip(arrays, (1, 2, 2), strict=True)]
    assert_hidden(lambda *each: attend(*each, mask, enable_gqa=True), arrays, places, device)


@pytest.mark.parametrize("block", [1 << 20, 12])
@pytest.mark.parametrize("offset", [0, 2])
def test_later_tokens_reach_no_earlier_one(offset, block, device, monkeypatch):
    cut_scores(monkeypatch, block)
    arrays = [normal(2, 4, 3), normal(2, 4 + offset, 3, seed=1), normal(2, 4 + offset, 3, seed=2)]
    assert_hidden(
        lambda *each: attend(*each, is_causal=True, query_offset=offset)[:, :-1],
        arrays,
        [at(x.shape, np.s_[:, -1]) for x in arrays],
        device,
    )


@pytest.mark.parametrize(("format", "tolerance"), [("bf16", 2**-6), ("e5m2", 2**-2), ("mxfp8", 2e-5)])
def test_hidden_tokens_reach_nothing_in_narrow_formats(format, tolerance, device):
    arrays = [normal(70, 32, seed=n) for n in range(3)]
    hidden, mask = at((70, 32), np.s_[::3]), af.asarray(np.arange(70) % 3 > 0, device=device)
    options = {"order": 1, "format": format, "tolerance": tolerance}
    assert_hidden(lambda *each: attend(*each, mask), arrays, [None, hidden, hidden], device, **options)


@pytest.mark.parametrize("compute", ["f16", "mxfp8", "nvfp4"])
def test_hidden_tokens_share_no_scale_with_others_under_autocast(compute, device):
    arrays, mask = [normal(6, 32, seed=n) for n in range(3)], af.asarray(np.arange(6) != 4, device=device)
    function = af.autocast(compute)(lambda *each: attend(*each, mask))
    assert_hidden(function, arrays, [None, at((6, 32), 4), at((6, 32), 4)], device, order=1)


def test_a_later_nan_spoils_no_block_of_values_under_autocast(device):
    x, values = af.ones((3, 32), device=device), np.full((3, 32), 1.5, np.float32)
    values[2] = np.nan
    with af.autocast("mxfp8"):
        result = attend(x, x, af.asarray(values, device=device), is_causal=True)
    np.testing.assert_array_equal(values_of(result), values)


def test_what_is_seen_still_spoils_the_result(device):
    query, values = af.zeros((3, 2), device=device), np.float32([[1, 2], [np.inf, 4], [-np.inf, np.nan]])
    result = attend(query, query, af.asarray(values, device=device), is_causal=True)
    np.testing.assert_array_equal(values_of(result), [[1, 2], [np.inf, 3], [np.nan, np.nan]])
    keys = af.asarray([[0, 0], [np.nan, 0], [0, 0]], "f32", device=device)
    result = attend(query, keys, query, is_causal=True)
    assert np.isnan(values_of(result)).tolist() == [[False] * 2, [True] * 2, [True] * 2]


def test_an_infinite_gradient_reaches_no_hidden_key(device):
    tensors = [af.asarray(normal(3, 2, seed=n), device=device, requires_grad=True) for n in range(3)]
    seed = np.ones((3, 2), np.float32)
    seed[1] = np.inf
    attend(*tensors, is_causal=True).backward(af.asarray(seed, device=device))
    finite = [np.isfinite(values_of(each.grad)).all(1).tolist() for each in tensors]
    assert finite == [[True, False, True], [False, False, True], [False, False, True]]


def test_dropped_values_reach_nothing(device):
    x = af.zeros((16, 1), device=device)
    af.random.seed(0)
    weights = values_of(attend(x, x, af.eye(16, device=device), dropout_p=0.5))
    af.random.seed(0)
    result = attend(x, x, af.asarray([[np.nan]] + [[1]] * 15, "f32", device=device), dropout_p=0.5)
    np.testing.assert_allclose(values_of(result)[:, 0], np.where(weights[:, 0], np.nan, weights.sum(1)), 1e-6)


def test_a_replay_hides_what_its_capture_did_not_meet(device):
    mask = af.asarray([True, False, True], device=device)
    step = af.jit(af.value_and_grad(lambda x: attend(x[:1], x, x, mask).sum()))
    x = normal(3, 4)
    expected = [values_of(each) for each in step(af.asarray(x, device=device))]
    x[1] = np.nan
    for one, other in zip(step(af.asarray(x, device=device)), expected, strict=True):
        np.testing.assert_allclose(values_of(one), other, atol=1e-6)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("kind", ["padding", "float padding", "attn_mask", "causal"])
def test_hidden_memory_reaches_no_projection(kind, need_weights, device):
    layer = nn.MultiheadAttention(4, 2, add_bias_kv=kind == "padding", device=device)
    hidden = at((2, 4), np.s_[:, 3]) | at((2, 4), (0, 1)) if "padding" in kind else at((2, 4), np.s_[:, 3])
    masks = {
        "padding": {"key_padding_mask": af.asarray(hidden, device=device)},
        "float padding": {"key_padding_mask": af.asarray(as_floats(~hidden), device=device)},
        "attn_mask": {"attn_mask": af.asarray(at((3, 4), np.s_[:, 3]), device=device)},
        "causal": {"is_causal": True},
    }[kind]

    def function(query, memory):
        result, weights = layer(query, memory, memory, need_weights=need_weights, **masks)
        return af.concat([result.ravel(), weights.ravel()]) if need_weights else result

    arrays, places = [normal(3, 2, 4), normal(4, 2, 4, seed=1)], [None, hidden.T[..., None].repeat(4, 2)]
    assert_hidden(function, arrays, places, device, parameters=[*layer.parameters()])


def test_padding_reaches_nothing_in_a_transformer(device):
    model = nn.Transformer(4, 2, 1, 1, 8, dropout=0.0, activation="gelu", batch_first=True, device=device)
    padding = at((2, 3), np.s_[1, 1:])
    mask, places = af.asarray(padding, device=device), padding[..., None].repeat(4, 2)

    def function(source, target):
        masks = {f"{name}_key_padding_mask": mask for name in ("src", "tgt", "memory")}
        return af.where(mask[..., None], 0, model(source, target, tgt_is_causal=True, **masks))

    arrays = [normal(2, 3, 4), normal(2, 3, 4, seed=1)]
    assert_hidden(function, arrays, [places] * 2, device, order=1, parameters=[*model.parameters()])


def test_padding_leaves_the_format_that_a_block_input_gives(device):
    layer = nn.TransformerEncoderLayer(32, 2, 8, dropout=0.0, dtype="bf16", device=device)
    x = af.asarray(np.where(at((3, 32), 2), np.nan, normal(3, 32)), "mxfp4", device=device)
    padding, kept = af.asarray(at(3, 2), device=device), x[:2]
    for found, expected in (
        (layer(x, src_key_padding_mask=padding), layer(kept)),
        (layer.self_attn(x, x, x, padding)[0], layer.self_attn(kept, kept, kept)[0]),
    ):
        assert found.dtype is expected.dtype is af.bfloat16
        np.testing.assert_allclose(values_of(found.detach())[:2], values_of(expected.detach()), 2**-6, 2**-6)


def test_a_cache_forgets_a_step_that_was_interrupted(device, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    cache, x = nn.KVCache(), af.ones((1, 1, 4), device=device)
    for _ in range(3):
        cache.attend(x, x, x)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(blockwise, "laid_out_like", interrupt)
        cache.attend(x, x * np.nan, x * np.nan)
    cache.reset()
    assert [cache.attend(x, x, x * value).tolist() for value in (1, 3)] == [[[[1] * 4]], [[[2] * 4]]]


def test_a_jitted_step_may_reset_a_cache_and_append_twice(device):
    cache = nn.KVCache()

    @af.jit
    def step(x):
        cache.reset()
        cache.append(x, x)
        return cache.append(x * 2, x * 2)[0].copy()

    for value in range(1, 5):
        assert (
            step(af.full((2, 1), value, "f32", device=device)).ravel().tolist()
            == [value] * 2 + [2 * value] * 2
        )
        assert cache.length == 4


def test_by_blocks_decoding_and_unmasked_attention_launch_no_repair(monkeypatch):
    cut_scores(monkeypatch, 1000)
    cache, x = nn.KVCache(), af.ones((2, 3, 8), device="cpu")
    cache.append(x, x)
    calls = (
        lambda: cache.attend(*[x[:, :1]] * 3),
        lambda: attend(x, x, x),
        lambda: attend(x, x, x, is_causal=True),
    )
    assert [[each.name for each in af.explain(call)].count("repair") for call in calls] == [0, 0, 1]


# Convolution


def transposed_by_definition(x, weight, stride, padding):
    result = np.zeros((len(x) - 1) * stride + len(weight))
    for place, tap in np.ndindex(len(x), len(weight)):
        result[place * stride + tap] += x[place] * weight[tap]
    return result[padding : len(result) - padding]


@pytest.mark.parametrize(("stride", "padding", "length"), [(1, 0, 3), (2, 0, 40), (2, 1, 3)])
def test_an_infinite_tap_reaches_only_its_own_outputs(stride, padding, length, device):
    x, weight = np.arange(1.0, length + 1), np.array([np.inf, 1, 2, 3])
    tensors = (af.asarray(each[None, None], "f32", device=device) for each in (x, weight))
    result = F.conv_transpose1d(*tensors, af.ones(1, device=device), stride, padding)
    np.testing.assert_array_equal(
        values_of(result)[0, 0], transposed_by_definition(x, weight, stride, padding) + 1
    )


@pytest.mark.slow
def test_inputs_whose_outputs_are_cropped_reach_nothing(device):
    arrays = [normal(2, 4, 5, 5), normal(4, 3, 2, 2, seed=1)]
    places = [~at((2, 4, 5, 5), np.s_[..., 1:-1, 1:-1]), None]
    assert_hidden(lambda x, w: F.conv_transpose2d(x, w, None, 2, 2, groups=2), arrays, places, device)


def test_an_infinite_gradient_meets_no_zero_of_the_padding(device):
    weight = af.ones((1, 1, 3), device=device, requires_grad=True)
    result = F.conv1d(af.asarray([[[1.0, 2, 3]]], device=device), weight, padding=1)
    result.backward(af.asarray([[[np.inf, 1, 1]]], "f32", device=device))
    assert weight.grad.tolist() == [[[3, np.inf, np.inf]]]


# Ops that select

#: A function, its input, and where an infinite gradient must not arrive.
SELECTING = {
    "relu": (F.relu, [-1, 2], 0),
    "relu6": (F.relu6, [7, 2], 0),
    "leaky_relu": (lambda x: F.leaky_relu(x, 0), [-1, 2], 0),
    "hardswish": (F.hardswish, [-4, 2], 0),
    "hardsigmoid": (F.hardsigmoid, [4, 2], 0),
    "clip": (lambda x: af.clip(x, 0, 3), [-1, 2], 0),
    "maximum": (lambda x: af.maximum(x, 0), [-1, 2], 0),
    "max": (af.max, [-1, 2], 0),
    "max_pool": (lambda x: F.max_pool1d(x[None], 2), [-1, 2], 0),
    "abs": (af.abs, [0, 2], 0),
    "copysign": (lambda x: af.copysign(x, 1), [0, 2], 0),
    "hypot": (lambda x: af.hypot(x, 0), [0, 2], 0),
    "norm": (af.linalg.vector_norm, [0, 2], 0),
    "norm 1": (lambda x: af.linalg.vector_norm(x, ord=1), [0, 2], 0),
    "norm -inf": (lambda x: af.linalg.vector_norm(x, ord=-np.inf), [np.inf, 2], 0),
    "softmax": (af.softmax, [-np.inf, 2, 1], 0),
    "logsumexp": (af.logsumexp, [-np.inf, 2], 0),
    "logaddexp": (lambda x: af.logaddexp(x, 1), [-np.inf, 2], 0),
    "cross_entropy": (lambda x: F.cross_entropy(x, af.asarray(1, device=x.device)), [-np.inf, 2, 1], 0),
    "nansum": (af.nansum, [np.nan, 2], 0),
    "nanstd": (af.nanstd, [np.nan, 2, 1], 0),
    "tril": (lambda x: af.tril(x[None]), [1, 2], 1),
    "average": (lambda x: af.average(x, weights=[0, 1]), [1, 2], 0),
    "interp": (lambda x: af.interp([0.0], [0, 1], x), [1, 2], 1),
    "dropout": (lambda x: af.concat([F.dropout(x[:1], 1), x[1:]]), [1, 2], 0),
}


@pytest.mark.parametrize("name", SELECTING)
def test_an_infinite_gradient_reaches_only_what_was_selected(name, device):
    function, values, hidden = SELECTING[name]
    x = af.asarray(values, "f32", device=device, requires_grad=True)
    result = function(x)
    result.backward(af.full(result.shape, np.inf, device=device))
    gradient = values_of(x.grad)
    assert gradient[hidden] == 0 and not np.isfinite(np.delete(gradient, hidden)).any()


@pytest.mark.parametrize(
    "function", [af.softmax, af.log_softmax, lambda x: af.logsumexp(x, -1, keepdims=True)]
)
def test_a_row_that_is_not_used_passes_no_gradient_through_softmax(function, device):
    assert_hidden(lambda x: function(x)[::2], [normal(3, 4)], [at((3, 4), 1)], device)


def test_the_entropy_of_masked_logits_has_a_gradient(device):
    def entropy(x):
        chances = af.softmax(x)
        return -af.where(chances > 0, chances * af.log_softmax(x), 0).sum()

    gradient = af.grad(entropy)
    found, expected = (gradient(af.asarray(each, "f32", device=device)) for each in ([1, 2, -np.inf], [1, 2]))
    np.testing.assert_allclose(values_of(found), [*values_of(expected), 0], atol=1e-6)


def test_observations_of_weight_zero_reach_nothing(device):
    weights, places = [0, 2, 1, 0, 3], [at((2, 5), np.s_[:, ::3])]
    assert_hidden(lambda x: af.average(x, 1, weights), [normal(2, 5)], places, device)
    assert_hidden(lambda x: af.cov(x, fweights=weights), [normal(2, 5)], places, device)
    integers = af.asarray([2**60, 1, 2, 0, 4], device=device)
    assert af.cov(integers, aweights=weights).item() == pytest.approx(np.cov([1, 2, 4], aweights=[2, 1, 3]))


def test_the_slope_of_prelu_does_not_see_positive_inputs(device):
    x, weight = af.asarray([np.inf, -2], "f32", device=device), af.full(1, 0.25, device=device)
    assert af.grad(lambda weight: F.prelu(x, weight).sum())(weight).tolist() == [-2]


def test_hardswish_hides_minus_infinity(device):
    assert F.hardswish(af.asarray([-np.inf, -4, 4], "f32", device=device)).tolist() == [0, 0, 4]


@pytest.mark.parametrize("function", [af.nansum, af.nanmean, af.nanvar, af.nanstd, af.nanmax, af.nanprod])
def test_missing_values_reach_no_derivative(function, device):
    x = np.float32([1, np.nan, 2.5, -1])
    whole, kept = (outcomes(function, [af.asarray(each, device=device)], 2) for each in (x, x[[0, 2, 3]]))
    for one, other in zip(whole[1:], kept[1:], strict=True):
        np.testing.assert_allclose(values_of(one), np.insert(values_of(other), 1, 0), 1e-5, 1e-6)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "q8_0"])
def test_padding_sets_no_scale_of_a_block_format(format, device):
    layer = nn.TransformerEncoderLayer(32, 2, 32, dropout=0.0, device=device)
    padding = af.asarray(at(3, 2), device=device)

    def kept_rows_and_gradients(padded_value):
        layer.zero_grad()
        x = af.asarray(np.where(at((3, 32), 2), padded_value, normal(3, 32)), "f32", device=device)
        with af.autocast(format):
            kept = layer(x, src_key_padding_mask=padding)[:2]
        (kept * af.asarray(normal(2, 32, seed=1), device=device)).sum().backward()
        return [kept.tolist(), *(each.grad.tolist() for each in layer.parameters())]

    assert kept_rows_and_gradients(1e6) == kept_rows_and_gradients(0.0)


def test_one_numpy_array_as_query_key_and_value_is_self_attention():
    layer, padding = nn.MultiheadAttention(4, 2), af.asarray(at(3, 2))

    def gradient(x):
        layer.zero_grad()
        layer(x, x, x, padding)[0][:2].sum().backward()
        return values_of(layer.in_proj_weight.grad)

    x = normal(3, 4)
    expected = gradient(af.asarray(x))
    x[2] = np.nan
    np.testing.assert_allclose(gradient(x), expected, atol=1e-6)
