"""Seeded random numbers in every format. The bits are counter-based: no thread or device changes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.ops import streams
from anyfloat.ops.creation import asarray
from anyfloat.random.choosing import Choosing
from anyfloat.random.continuous import Continuous
from anyfloat.random.counts import Counts
from anyfloat.random.discrete import Discrete
from anyfloat.random.gamma_family import GammaFamily
from anyfloat.random.multivariate import Multivariate
from anyfloat.random.transformed import Transformed
from anyfloat.runtime.devices import CPU

__all__ = [
    "Generator",
    "bernoulli",
    "beta",
    "binomial",
    "bytes",
    "cauchy",
    "chisquare",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "f",
    "gamma",
    "geometric",
    "get_state",
    "gumbel",
    "hypergeometric",
    "integers",
    "laplace",
    "logistic",
    "lognormal",
    "logseries",
    "multinomial",
    "multivariate_hypergeometric",
    "multivariate_normal",
    "negative_binomial",
    "noncentral_chisquare",
    "noncentral_f",
    "normal",
    "pareto",
    "permutation",
    "permuted",
    "poisson",
    "power",
    "random",
    "rayleigh",
    "seed",
    "set_state",
    "shuffle",
    "spawn",
    "standard_cauchy",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "triangular",
    "truncated_normal",
    "uniform",
    "vonmises",
    "wald",
    "weibull",
    "zipf",
]


class Generator(Continuous, GammaFamily, Transformed, Discrete, Counts, Multivariate, Choosing):
    """A stream of random numbers, with NumPy's methods plus `dtype=` and `device=`. See `default_rng`.

    Samples are drawn in the format's arithmetic type and rounded once. The default format is float32.
    """

    def __init__(self, seed: int | Sequence[int] | None = None) -> None:
        self._stream = streams.Stream(seed)

    def spawn(self, n_children: int) -> list[Generator]:
        """New independent generators. They neither depend on this one's draws nor change them.

        >>> import anyfloat as af
        >>> first, second = af.random.default_rng(0).spawn(2)
        >>> first.random().item() == second.random().item()
        False
        """
        count = as_integer("spawn", "n_children", n_children)
        if count < 0:
            raise ArgumentError(f"spawn: n_children cannot be negative, got {count}")
        children = [Generator.__new__(Generator) for _ in range(count)]
        for child in children:
            child._stream = self._stream.child()
        return children

    def get_state(self) -> Tensor:
        """A copy of the state, as a small int64 tensor that can be saved beside a checkpoint.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).get_state().shape
        (4,)
        """
        return self._stream.state()

    def set_state(self, state: Any) -> None:
        """Go on from where `get_state` was called, on this generator or another.

        >>> import anyfloat as af
        >>> generator = af.random.default_rng()
        >>> state, first = generator.get_state(), generator.random(3).tolist()
        >>> generator.set_state(state)
        >>> generator.random(3).tolist() == first
        True
        """
        try:
            words = asarray(state, device=CPU)
        except OperandError:
            raise OperandError(
                f"set_state: expected the tensor that get_state gave, got {type(state).__name__}"
            ) from None
        self._stream.resume(words)


def default_rng(seed: int | Sequence[int] | Generator | None = None) -> Generator:
    """A generator of its own. The same seed gives the same numbers; None takes one from the system.

    >>> import anyfloat as af
    >>> af.random.default_rng(7).random(3).tolist() == af.random.default_rng(7).random(3).tolist()
    True
    """
    return seed if isinstance(seed, Generator) else Generator(seed)


def seed(seed: int | Sequence[int] | None = None) -> None:
    """Seed the shared stream, which this module's own functions and stochastic rounding draw from.

    >>> import anyfloat as af
    >>> af.random.seed(0)
    >>> af.full(1000, 0.25).astype("e2m1", rounding="stochastic").max().item()
    0.5
    """
    streams.share(streams.Stream(seed))


class _Shared(Generator):
    def __init__(self) -> None:
        """Make no stream, since this generator draws from the shared one."""

    @property
    def _stream(self) -> streams.Stream:  # type: ignore[override]
        return streams.shared()


_shared = _Shared()
bernoulli = _shared.bernoulli
beta = _shared.beta
binomial = _shared.binomial
bytes = _shared.bytes
cauchy = _shared.cauchy
chisquare = _shared.chisquare
choice = _shared.choice
dirichlet = _shared.dirichlet
exponential = _shared.exponential
f = _shared.f
gamma = _shared.gamma
geometric = _shared.geometric
get_state = _shared.get_state
gumbel = _shared.gumbel
hypergeometric = _shared.hypergeometric
integers = _shared.integers
laplace = _shared.laplace
logistic = _shared.logistic
lognormal = _shared.lognormal
logseries = _shared.logseries
multinomial = _shared.multinomial
multivariate_hypergeometric = _shared.multivariate_hypergeometric
multivariate_normal = _shared.multivariate_normal
negative_binomial = _shared.negative_binomial
noncentral_chisquare = _shared.noncentral_chisquare
noncentral_f = _shared.noncentral_f
normal = _shared.normal
pareto = _shared.pareto
permutation = _shared.permutation
permuted = _shared.permuted
poisson = _shared.poisson
power = _shared.power
random = _shared.random
rayleigh = _shared.rayleigh
set_state = _shared.set_state
shuffle = _shared.shuffle
spawn = _shared.spawn
standard_cauchy = _shared.standard_cauchy
standard_exponential = _shared.standard_exponential
standard_gamma = _shared.standard_gamma
standard_normal = _shared.standard_normal
standard_t = _shared.standard_t
triangular = _shared.triangular
truncated_normal = _shared.truncated_normal
uniform = _shared.uniform
vonmises = _shared.vonmises
wald = _shared.wald
weibull = _shared.weibull
zipf = _shared.zipf
