"""Calls of the ATen ops behind layers: activations, norms, attention, convolution, pooling and losses."""

from math import inf

from tests.ecosystem.torch.aten_support import (
    backward_cases,
    between,
    bools,
    both_ways,
    case,
    constant,
    floats,
    ints,
    torch,
)

tensor = torch.tensor
x = floats(3, 4) * 3
cube = floats(2, 3, 4)
point = floats()
#: A batch of signals, of images and of volumes, by the number of spatial axes.
signals = {1: floats(2, 4, 7), 2: floats(2, 4, 7, 6), 3: floats(1, 4, 5, 4, 6)}
images = signals[2]

# Activations.
both_ways("relu hardsigmoid hardswish mish silu gelu sigmoid tanh", x)
case("relu6 selu log_sigmoid elu celu hardtanh leaky_relu softplus glu", x)
case("relu", ints(-5, 5, 3, 4))
both_ways("gelu", x, approximate="tanh")
case("elu", x, 0.5, 2, 1.5)
case("celu leaky_relu", x, 0.3)
case("hardtanh", x, -0.5, 2)
case("hardtanh", ints(-5, 5, 3, 4), -2, 3)
case("softplus", x, 2, 3)
case("prelu", cube, floats(3))
backward_cases("hardshrink softshrink", x, 1.5)
for _operand, _dim in ((cube, -2), (point, 0), (floats(0, 3), 1)):
    case("softmax.int log_softmax.int _safe_softmax", _operand, _dim)
    both_ways("_softmax _log_softmax", _operand, _dim, False)
case("softmax.int log_softmax.int", ints(-5, 5, 3, 4), 1, torch.float32)
case("_safe_softmax", tensor([[-inf, -inf], [0.0, -inf], [1.0, 2.0]]), -1)
case("dropout native_dropout", x, 0.5, False)
case("dropout native_dropout", x, 1.0, True)
backward_cases("native_dropout", x, 0.25, True)

# Embeddings.
table = floats(6, 3)
tokens = tensor([4, 1, 1, 5, 0, 1, 4])
starts = tensor([0, 3, 3, 5])
both_ways("embedding", table, ints(0, 6, 2, 4))
both_ways("embedding", table, tokens, 4, True)
case("embedding", table, tensor(2, dtype=torch.int32))
for _mode in range(3):
    both_ways("_embedding_bag", table, tokens, starts, False, _mode, results=[0])
    both_ways(
        "_embedding_bag", table, tokens, tensor([0, 2, 7]), False, _mode, False, None, True, 4, results=[0]
    )
both_ways("_embedding_bag", table, tokens, starts, False, 0, False, floats(7), results=[0])
case("_embedding_bag _embedding_bag_forward_only", table, tokens, starts, False, 2, gradient=False)

# Norms.
scale = floats(4)
shift = floats(4)
mean = constant(floats(4))
variance = constant(between(0.5, 2, 4))
case("layer_norm rms_norm", cube, [3, 4])
case("layer_norm", cube, [4], scale, shift, 0.1)
case("rms_norm", cube, [4], scale, 0.1)
both_ways("native_layer_norm", cube, [4], scale, shift, 0.1)
both_ways("native_layer_norm", cube, [2, 3, 4], None, None, 1e-5)
case("group_norm", images, 2, scale, shift)
both_ways("native_group_norm", images, scale, shift, 2, 4, 42, 2, 0.1)
both_ways("native_group_norm", x, None, None, 3, 4, 1, 1, 1e-5)
both_ways("_native_batch_norm_legit_no_training", images, scale, shift, mean, variance, 0.1, 0.01)
both_ways("_native_batch_norm_legit.no_stats", images, scale, None, True, 0.1, 0.01)
both_ways("native_batch_norm", x, None, shift, None, None, True, 0.1, 0.01)
case("_native_batch_norm_legit native_batch_norm", x, scale, shift, mean, variance, False, 0.1, 0.01)
for _training in (True, False):
    case("_native_batch_norm_legit_functional", images, scale, shift, mean, variance, _training, 0.3, 0.01)
case("_weight_norm_interface", cube, floats(2, 1, 1))
case("_weight_norm_interface", cube, floats(1, 1, 4), 2)

# Attention.
query = floats(2, 4, 3, 8)
key, value = floats(2, 2, 4, 5, 8)
_FLASH = "_scaled_dot_product_flash_attention_for_cpu"
case("scaled_dot_product_attention", query, key, value, bools(2, 1, 3, 5), scale=0.2)
case("scaled_dot_product_attention", query[0], key[0], value[0], floats(3, 5))
case("scaled_dot_product_attention", query, key[:, :2], value[:, :2], None, 0.0, True, enable_gqa=True)
both_ways(_FLASH, query, key, value, attn_mask=constant(floats(2, 1, 3, 5)), scale=0.2)
both_ways(_FLASH, query, key[:, :2], value[:, :2], 0.0, True)

# Convolution, pooling and resizing.
for _rank, _signal in signals.items():
    _ones = [1] * _rank
    _twos = [2] * _rank
    _threes = [3] * _rank
    _sizes = [3, 9, 4][:_rank]
    _kernel = floats(4, 2, *_twos)
    _transposed = f"conv_transpose{_rank}d" + (".input" if _rank > 1 else "")
    case(f"conv{_rank}d", _signal, _kernel, shift, _twos, _ones, _ones, 2)
    case(f"conv{_rank}d.padding", _signal, floats(2, 4, *_threes), None, _ones, "same")
    case(_transposed, _signal, _kernel, shift, _twos, _ones, _ones, 2)
    both_ways("convolution", _signal, _kernel, shift, [2], [1], [1], False, [0], 2)
    case(f"max_pool{_rank}d avg_pool{_rank}d", _signal, _twos)
    both_ways(f"max_pool{_rank}d_with_indices", _signal, _threes, _twos, _ones, _ones, True)
    both_ways(f"avg_pool{_rank}d", _signal, _threes, _twos, _ones, True, False)
    both_ways(f"adaptive_avg_pool{_rank}d adaptive_max_pool{_rank}d", _signal, _sizes)
    case(f"reflection_pad{_rank}d", _signal, [2, 1] * _rank)
    both_ways(f"replication_pad{_rank}d", _signal, [2, -1] * _rank)
    _nearest = f"upsample_nearest{_rank}d{{0}} _upsample_nearest_exact{_rank}d{{0}}"
    _linear = f"upsample_{['linear', 'bilinear', 'trilinear'][_rank - 1]}{_rank}d{{0}}"
    if _rank == 2:
        _linear += " upsample_bicubic2d{0} _upsample_bilinear2d_aa{0} _upsample_bicubic2d_aa{0}"
    both_ways(_nearest.format(".vec"), _signal, None, [1.7] * _rank)
    case(_nearest.format(".vec"), _signal, None, [2.0] * _rank)
    case(_nearest.format(""), _signal, _sizes)
    both_ways(_linear.format(".vec"), _signal, None, False, [0.6] * _rank)
    case(_linear.format(".vec"), _signal, _sizes, False, None)
    both_ways(_linear.format(""), _signal, _sizes, True)
case("upsample_bilinear2d", images, [11, 9], False, scales_h=1.7, scales_w=1.6)
case("conv2d", images[0], floats(3, 4, 2, 3))
both_ways("convolution", images, floats(4, 3, 2, 3), floats(3), [2, 1], [1, 0], [1, 2], True, [1, 0], 1)
case("max_pool2d_with_indices", images[0], [2], [], [0], [2])
both_ways("avg_pool2d", images, [2, 3], [], [1], False, True, 5)
case("_adaptive_avg_pool2d", images, [1, 1])
case("_adaptive_avg_pool3d", signals[3], [2, 3, 3])
case("im2col", images, [2, 3], [2, 1], [1, 0], [1, 2])
case("col2im", floats(2, 12, 14), [7, 6], [2, 3], [2, 1], [1, 0], [1, 2])
case("col2im", floats(4, 4), [3, 3], [2, 2], [1, 1], [0, 0], [1, 1])
case("constant_pad_nd", cube, [1, -1, 0, 2], 1.5)
case("constant_pad_nd", bools(3, 4), [1, 0], 1)
case("pixel_shuffle", images, 2)
case("pixel_unshuffle", floats(1, 4, 6), 2)
for _mode in range(3):
    for _padding in range(3):
        _is_aligned = (_mode + _padding) % 2 == 0
        both_ways("grid_sampler_2d", images, between(-1.6, 1.6, 2, 3, 2, 2), _mode, _padding, _is_aligned)
both_ways("grid_sampler_3d", signals[3], between(-1.2, 1.2, 1, 2, 3, 2, 3), 0, 0, False)

# Losses.
labels = tensor([2, -100, 0])
class_weights = constant(between(0.5, 2, 4))
for _reduction in range(3):
    case("cross_entropy_loss nll_loss_nd", x, labels, None, _reduction)
    both_ways("nll_loss_forward", x, labels, class_weights, _reduction, -100)
    case("mse_loss l1_loss smooth_l1_loss huber_loss", x, floats(3, 4), _reduction)
case("cross_entropy_loss", signals[1], ints(0, 4, 2, 7), class_weights, 1, 2, 0.1)
case("cross_entropy_loss", x, x.softmax(1))
both_ways("nll_loss2d_forward", images, ints(0, 4, 2, 7, 6), None, 1, 3)
case("smooth_l1_loss huber_loss", x, floats(3, 4), 1, 2.5)
case("binary_cross_entropy_with_logits", x, between(0, 1, 3, 4), class_weights, class_weights, 2)
