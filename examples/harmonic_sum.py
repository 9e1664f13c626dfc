"""The harmonic series diverges, yet its sum stands still once a term is under half a last place.

Higham and Pranesh, "Simulating low precision floating-point arithmetic" (2019), find 5.0625 after 65 terms
in bfloat16, 7.0859 after 513 in float16, and 15.404 after 2,097,152 in float32. Stochastic rounding goes on.

python examples/harmonic_sum.py
"""

import argparse
import math

import anyfloat as af


def partial_sums(format, rounding, terms):
    """Each quotient and each sum is rounded."""
    counts = af.arange(1, terms + 1, dtype=af.float64)
    with af.precision(format, rounding=rounding):
        return af.scan(lambda total, n: (total + 1 / n, total), af.zeros(()), counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--formats", nargs="+", default=["bfloat16", "float16", "float32"])
    parser.add_argument("--terms", type=int, default=5_000_000, help="(default: %(default)s)")
    options = parser.parse_args()

    af.random.seed(0)
    print(f"The first {options.terms:,} terms add up to about {math.log(options.terms) + 0.57722:.5g}.")
    for format in options.formats:
        total, earlier = partial_sums(format, "nearest_even", options.terms)
        first_lost = int(af.count_nonzero(earlier < total)) + 1
        end = f"stands still at term {first_lost:,}" if first_lost <= options.terms else "still grows"
        print(f"{format}, to nearest: {total.item():.5g}, and {end}")
        total, _ = partial_sums(format, "stochastic", options.terms)
        print(f"{format}, stochastically: {total.item():.5g}")


if __name__ == "__main__":
    main()
