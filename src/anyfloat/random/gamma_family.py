"""The gamma distribution and its relatives."""

from typing import Any

from anyfloat.core.interception import distribution
from anyfloat.core.tensor import Tensor
from anyfloat.formats import FormatLike
from anyfloat.numerics.random import gamma as random_gamma
from anyfloat.random.common import Size, Source
from anyfloat.random.draws import Draw
from anyfloat.runtime.devices import DeviceLike


class GammaFamily(Source):
    @distribution
    def standard_gamma(
        self,
        shape: Any,
        size: Size = None,
        dtype: FormatLike | None = None,
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Gamma samples with scale 1.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).standard_gamma(3, 10_000).mean().item())
        3
        """
        draw = Draw(
            "standard_gamma", self._stream, (size, dtype, device, requires_grad), shape=(shape, "from zero")
        )
        return draw.each(random_gamma.standard_gamma)

    @distribution
    def gamma(
        self,
        shape: Any,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Gamma samples, whose mean is `shape * scale`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).gamma(3, 2, 10_000).mean().item())
        6
        """
        draw = Draw(
            "gamma",
            self._stream,
            (size, dtype, device, requires_grad),
            shape=(shape, "from zero"),
            scale=(scale, "from zero"),
        )
        return draw.each(random_gamma.gamma)

    @distribution
    def beta(
        self,
        a: Any,
        b: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Beta samples from 0 to 1, whose mean is `a / (a + b)`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).beta(2, 3, 10_000).mean().item(), 1)
        0.4
        """
        draw = Draw(
            "beta", self._stream, (size, dtype, device, requires_grad), a=(a, "positive"), b=(b, "positive")
        )
        return draw.each(random_gamma.beta)

    @distribution
    def chisquare(
        self,
        df: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Sums of the squares of `df` standard normal samples. `df` need not be whole.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).chisquare(4, 10_000).mean().item())
        4
        """
        draw = Draw("chisquare", self._stream, (size, dtype, device, requires_grad), df=(df, "positive"))
        return draw.each(random_gamma.chisquare)

    @distribution
    def noncentral_chisquare(
        self,
        df: Any,
        nonc: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Sums of the squares of `df` normal samples, whose squared means add up to `nonc`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).noncentral_chisquare(4, 3, 10_000).mean().item())
        7
        """
        draw = Draw(
            "noncentral_chisquare",
            self._stream,
            (size, dtype, device, requires_grad),
            df=(df, "positive"),
            nonc=(nonc, "from zero"),
        )
        return draw.each(random_gamma.noncentral_chisquare)

    @distribution
    def f(
        self,
        dfnum: Any,
        dfden: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Quotients of two chi-square samples, each divided by its degrees of freedom.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).f(3, 12, 10_000).mean().item(), 1)
        1.2
        """
        draw = Draw(
            "f",
            self._stream,
            (size, dtype, device, requires_grad),
            dfnum=(dfnum, "positive"),
            dfden=(dfden, "positive"),
        )
        return draw.each(random_gamma.f)

    @distribution
    def noncentral_f(
        self,
        dfnum: Any,
        dfden: Any,
        nonc: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Samples of the F distribution with a noncentral numerator.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).noncentral_f(3, 12, 2, 10_000).mean().item())
        2
        """
        draw = Draw(
            "noncentral_f",
            self._stream,
            (size, dtype, device, requires_grad),
            dfnum=(dfnum, "positive"),
            dfden=(dfden, "positive"),
            nonc=(nonc, "from zero"),
        )
        return draw.each(random_gamma.noncentral_f)

    @distribution
    def standard_t(
        self,
        df: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Samples of Student's t with `df` degrees of freedom.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).standard_t(5, 10_000).mean().item())
        0
        """
        draw = Draw("standard_t", self._stream, (size, dtype, device, requires_grad), df=(df, "positive"))
        return draw.each(random_gamma.standard_t)
