"""Distributions of counts. The default format is int64, and a count beyond a format saturates."""

from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.formats import FormatLike
from anyfloat.numerics.random import counts as random_counts
from anyfloat.numerics.random import gamma as random_gamma
from anyfloat.ops.elementwise.exp_log import log1p
from anyfloat.random.common import Size, Source, require
from anyfloat.random.domains import checked
from anyfloat.random.draws import Draw
from anyfloat.runtime.devices import DeviceLike

_LARGEST_MEAN = 2.0**62


class Counts(Source):
    def poisson(
        self,
        lam: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Poisson counts with mean `lam`. The default format is int64.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).poisson(4, 10_000).mean().item())
        4
        """
        draw = Draw(
            "poisson", self._stream, (size, dtype, device, requires_grad), counts=True, lam=(lam, "from zero")
        )
        require("poisson", "lam <= 2^62", lambda x: x <= _LARGEST_MEAN, *draw.parameters)
        return draw.each(random_counts.poisson)

    def binomial(
        self,
        n: Any,
        p: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """The successes in `n` trials, each with probability `p`. The default format is int64.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).binomial(20, 0.25, 10_000).mean().item())
        5
        """
        draw = Draw(
            "binomial",
            self._stream,
            (size, dtype, device, requires_grad),
            counts=True,
            n=(n, "whole"),
            p=(p, "probability"),
        )
        trials, probability = draw.parameters
        return draw.each(random_counts.binomial, trials, probability, 1 - probability)

    def negative_binomial(
        self,
        n: Any,
        p: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """The failures before `n` successes, each with probability `p`. The default format is int64.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).negative_binomial(2, 0.25, 10_000).mean().item())
        6
        """
        draw = Draw(
            "negative_binomial",
            self._stream,
            (size, dtype, device, requires_grad),
            counts=True,
            n=(n, "positive"),
            p=(p, "probability"),
        )
        successes, probability = draw.parameters
        need = "p above 0, and n and p with (n + 10 sqrt(n)) (1 - p) / p <= 2^62"
        require(
            "negative_binomial",
            need,
            lambda n, p: (n + 10 * n**0.5) * (1 - p) / p <= _LARGEST_MEAN,
            successes,
            probability,
        )
        return draw.each(random_gamma.negative_binomial, successes, (1 - probability) / probability)

    def hypergeometric(
        self,
        ngood: Any,
        nbad: Any,
        nsample: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """The good items among `nsample` that are taken without replacement. The default format is int64.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).hypergeometric(30, 70, 10, 10_000).mean().item())
        3
        """
        draw = Draw(
            "hypergeometric",
            self._stream,
            (size, dtype, device, requires_grad),
            counts=True,
            ngood=(ngood, "whole"),
            nbad=(nbad, "whole"),
            nsample=(nsample, "whole"),
        )
        good, bad, taken = draw.parameters
        need = "nsample <= ngood + nbad"
        require("hypergeometric", need, lambda good, bad, taken: taken <= good + bad, good, bad, taken)
        checked("hypergeometric", "ngood + nbad", good + bad, "whole", draw.wide)
        return draw.each(random_counts.hypergeometric, taken, good, bad)

    def zipf(
        self,
        a: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Counts `k` from 1 up to 2^63, with probabilities in proportion to `k ** -a`.

        The default format is int64.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).zipf(4, 10_000).mean().item())
        1
        """
        draw = Draw("zipf", self._stream, (size, dtype, device, requires_grad), counts=True, a=(a, "finite"))
        require("zipf", "a above 1", lambda x: x > 1, *draw.parameters)
        return draw.each(random_counts.zipf, draw.parameters[0] - 1)

    def logseries(
        self,
        p: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Counts `k` from 1 up, with probabilities in proportion to `p ** k / k`.

        The default format is int64.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).logseries(0.7, 10_000).mean().item())
        2
        """
        draw = Draw(
            "logseries", self._stream, (size, dtype, device, requires_grad), counts=True, p=(p, "probability")
        )
        require("logseries", "p below 1", lambda x: x < 1, *draw.parameters)
        return draw.each(random_counts.logseries, log1p(-draw.parameters[0]))
