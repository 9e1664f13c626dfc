"""The models of `training.py` and AdamW in plain JAX, from our state dicts."""

from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.training import HEADS, LAYERS


def _linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _normed(weights, name, x, axes=-1):
    return jax.nn.standardize(x, axes) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def mlp(weights, x):
    return _linear(weights, 4, jax.nn.relu(_linear(weights, 2, jax.nn.relu(_linear(weights, 0, x)))))


def cnn(weights, x):
    x = x.transpose(0, 2, 3, 1)
    for n in (0, 4, 8):
        orders = ("NHWC", "OIHW", "NHWC")
        x = jax.lax.conv_general_dilated(x, weights[f"{n}.weight"], (1, 1), "SAME", dimension_numbers=orders)
        x = jax.nn.relu(_normed(weights, n + 1, x + weights[f"{n}.bias"], (0, 1, 2)))
        x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
    return _linear(weights, 13, x.reshape(len(x), -1))


def transformer(weights, tokens):
    x = weights["0.weight"][tokens]
    for n in range(1, LAYERS + 1):
        heads = _linear(weights, f"{n}.into", _normed(weights, f"{n}.first", x))
        parts = jnp.split(heads.reshape(*x.shape[:2], 3 * HEADS, -1), 3, 2)
        x += _linear(
            weights, f"{n}.out", jax.nn.dot_product_attention(*parts, is_causal=True).reshape(x.shape)
        )
        hidden = _linear(weights, f"{n}.mlp.0", _normed(weights, f"{n}.second", x))
        x += _linear(weights, f"{n}.mlp.2", jax.nn.gelu(hidden, approximate=False))
    return _linear(weights, LAYERS + 2, _normed(weights, LAYERS + 1, x)).reshape(tokens.size, -1)


def _update(model, state, x, y):
    def loss(weights):
        return -jnp.take_along_axis(jax.nn.log_softmax(model(weights, x)), y[:, None], 1).mean()

    weights, means, squares, count = state
    value, gradients = jax.value_and_grad(loss)(weights)
    means = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, means, gradients)
    squares = jax.tree.map(lambda old, new: 0.999 * old + 0.001 * new * new, squares, gradients)

    def moved(weight, mean, square):
        change = mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
        return (weight * (1 - 1e-5) - 1e-3 * change).astype(weight.dtype)

    return (jax.tree.map(moved, weights, means, squares), means, squares, count + 1), value


def step(name, state_dict, x, y, format):
    trained = {key: each for key, each in state_dict.items() if key.endswith(("weight", "bias"))}
    weights = {key: jnp.array(each.numpy(), format) for key, each in trained.items()}
    state = [(weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.ones(()))]
    update = jax.jit(partial(_update, globals()[name]), donate_argnums=0)
    x = jnp.array(x, format if x.dtype.kind == "f" else None)
    y = jnp.array(y)

    def run():
        state[0], loss = update(state[0], x, y)
        return jax.block_until_ready((state[0], loss))

    return run
