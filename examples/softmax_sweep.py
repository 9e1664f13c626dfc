"""Which formats survive a softmax, with and without subtracting the largest score first?

python examples/softmax_sweep.py
"""

import anyfloat as af


def naive_softmax(scores):
    weights = af.exp(scores)
    return weights / weights.sum(axis=-1, keepdims=True)


def shifted_softmax(scores):
    return naive_softmax(scores - scores.max(axis=-1, keepdims=True))


if __name__ == "__main__":
    scores = af.random.default_rng(0).normal(0, 4, (64, 256))
    for softmax in (naive_softmax, shifted_softmax):
        print(af.sweep(softmax, scores, formats=["float16", "bfloat16", "e4m3"]), end="\n\n")
