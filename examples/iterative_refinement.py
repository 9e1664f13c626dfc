"""Iterative refinement: float64's accuracy from an LU factorization in float16, and where that stops.

python examples/iterative_refinement.py --formats float16 bfloat16 posit16
"""

import argparse
import math

from matplotlib.figure import Figure

import anyfloat as af

#: A solution has converged when its normwise backward error is this small.
TOLERANCE = 1e-15
MOST_STEPS = 50
CONDITIONS = [10 ** (half / 2) for half in range(2, 13)]


def random_matrix(size, condition):
    """Its singular values fall geometrically, and its largest element is 1."""
    generator = af.random.default_rng(0)
    left, right = af.linalg.qr(generator.standard_normal((2, size, size), dtype=af.float64)).Q
    a = (left * condition ** -af.linspace(0, 1, size, dtype=af.float64)) @ right
    return a / abs(a).max()


def refine(a, b, format):
    """Solve `a @ x = b`, and give the backward error after each step. Only the O(n³) work is narrow."""
    factors = af.linalg.lu_factor(a, compute=format)
    x = af.zeros_like(b)
    residual = b
    errors = []
    for _ in range(MOST_STEPS):
        x = x + af.linalg.lu_solve(factors, residual)
        residual = b - a @ x
        errors.append(float(abs(residual).max() / (af.linalg.norm(a, math.inf) * abs(x).max())))
        if errors[-1] < TOLERANCE:
            break
    return errors


def errors_at(size, condition, format):
    """There are no errors if the matrix is singular in the format."""
    a = random_matrix(size, condition)
    try:
        return refine(a, a.sum(1), format)
    except af.LinAlgError:
        return []


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--formats", nargs="+", default=["float16"], help="of the LU (default: float16)")
    parser.add_argument("--size", type=int, default=100, help="the matrices' order (default: %(default)s)")
    parser.add_argument("--plot", default="refinement.png", help="where the plot goes (default: %(default)s)")
    options = parser.parse_args()

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for format in options.formats:
        runs = [errors_at(options.size, condition, format) for condition in CONDITIONS]
        last_errors = [errors[-1] if errors else math.nan for errors in runs]
        steps = [len(errors) if errors and errors[-1] < TOLERANCE else math.nan for errors in runs]
        for condition, count in zip(CONDITIONS, steps, strict=True):
            outcome = "no convergence" if math.isnan(count) else f"{count} steps"
            print(f"{format}, condition number {condition:.1e}: {outcome}")
        (line,) = left.semilogx(CONDITIONS, steps, "o-", label=format)
        right.loglog(CONDITIONS, last_errors, "o-")
        for axes in (left, right):
            axes.axvline(2 / af.finfo(format).eps, color=line.get_color(), linestyle=":")
    left.set(xlabel="condition number (dotted: 1 / unit roundoff)", ylabel="steps to converge")
    left.set_xlim(right.get_xlim())
    right.set(xlabel="condition number", ylabel=f"backward error after at most {MOST_STEPS} steps")
    left.legend()
    figure.savefig(options.plot)
    print(f"The plot is in {options.plot}")


if __name__ == "__main__":
    main()
