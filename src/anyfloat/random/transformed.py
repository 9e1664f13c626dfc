"""Distributions whose samples are a formula of standard ones."""

from typing import Any

from anyfloat.core.interception import distribution
from anyfloat.core.tensor import Tensor
from anyfloat.formats import FormatLike
from anyfloat.numerics.random import transforms as random_transforms
from anyfloat.random.common import Size, Source, require
from anyfloat.random.draws import Draw
from anyfloat.runtime.devices import DeviceLike


class Transformed(Source):
    @distribution
    def laplace(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Samples whose distance from `loc`, to either side, is exponential with mean `scale`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).laplace(5, 2, 10_000).mean().item())
        5
        """
        draw = Draw(
            "laplace",
            self._stream,
            (size, dtype, device, requires_grad),
            loc=(loc, "finite"),
            scale=(scale, "from zero"),
        )
        return draw.each(random_transforms.laplace)

    @distribution
    def logistic(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Samples whose distribution function is `sigmoid((x - loc) / scale)`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).logistic(5, 2, 10_000).mean().item())
        5
        """
        draw = Draw(
            "logistic",
            self._stream,
            (size, dtype, device, requires_grad),
            loc=(loc, "finite"),
            scale=(scale, "from zero"),
        )
        return draw.each(random_transforms.logistic)

    @distribution
    def gumbel(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Samples of Gumbel's distribution of maxima, whose mode is `loc`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).gumbel(5, 2, 10_000).mean().item())
        6
        """
        draw = Draw(
            "gumbel",
            self._stream,
            (size, dtype, device, requires_grad),
            loc=(loc, "finite"),
            scale=(scale, "from zero"),
        )
        return draw.each(random_transforms.gumbel)

    @distribution
    def pareto(
        self,
        a: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Lomax samples, from 0 up, as in NumPy. Add 1 for the classical Pareto distribution.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).pareto(6, 10_000).mean().item(), 1)
        0.2
        """
        draw = Draw("pareto", self._stream, (size, dtype, device, requires_grad), a=(a, "positive"))
        return draw.each(random_transforms.pareto)

    @distribution
    def weibull(
        self,
        a: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Weibull samples: standard exponential ones to the power `1 / a`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).weibull(0.5, 10_000).mean().item())
        2
        """
        draw = Draw("weibull", self._stream, (size, dtype, device, requires_grad), a=(a, "from zero"))
        return draw.each(random_transforms.weibull)

    @distribution
    def rayleigh(
        self,
        scale: Any = 1.0,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Lengths of pairs of normal samples with deviation `scale`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).rayleigh(4, 10_000).mean().item())
        5
        """
        draw = Draw(
            "rayleigh", self._stream, (size, dtype, device, requires_grad), scale=(scale, "from zero")
        )
        return draw.each(random_transforms.rayleigh)

    @distribution
    def power(
        self,
        a: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Samples from 0 to 1 whose distribution function is `x ** a`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).power(4, 10_000).mean().item(), 1)
        0.8
        """
        draw = Draw("power", self._stream, (size, dtype, device, requires_grad), a=(a, "positive"))
        return draw.each(random_transforms.power)

    @distribution
    def triangular(
        self,
        left: Any,
        mode: Any,
        right: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Samples whose density rises in a line from `left` to `mode`, and falls to `right`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).triangular(0, 1, 8, 10_000).mean().item())
        3
        """
        draw = Draw(
            "triangular",
            self._stream,
            (size, dtype, device, requires_grad),
            left=(left, "finite"),
            mode=(mode, "finite"),
            right=(right, "finite"),
        )
        need = "left <= mode <= right and left < right"
        require("triangular", need, lambda a, b, c: (a <= b) & (b <= c) & (a < c), *draw.parameters)
        return draw.each(random_transforms.triangular)

    @distribution
    def wald(
        self,
        mean: Any,
        scale: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Inverse Gaussian samples, whose variance is `mean ** 3 / scale`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).wald(3, 2, 10_000).mean().item())
        3
        """
        draw = Draw(
            "wald",
            self._stream,
            (size, dtype, device, requires_grad),
            mean=(mean, "positive"),
            scale=(scale, "positive"),
        )
        return draw.each(random_transforms.wald)

    @distribution
    def vonmises(
        self,
        mu: Any,
        kappa: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Angles from -pi to pi, gathered round `mu` with concentration `kappa`.

        >>> import anyfloat as af
        >>> round(af.random.default_rng(0).vonmises(1, 8, 10_000).mean().item())
        1
        """
        draw = Draw(
            "vonmises",
            self._stream,
            (size, dtype, device, requires_grad),
            mu=(mu, "finite"),
            kappa=(kappa, "from zero"),
        )
        return draw.each(random_transforms.vonmises)
