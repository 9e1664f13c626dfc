"""SGD, Adam, AdamW and RMSprop."""

import math
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import FormatLike
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import sqrt
from anyfloat.optim import checks
from anyfloat.optim.fused import FusedOptimizer
from anyfloat.optim.kernels import UpdateSpec
from anyfloat.optim.optimizer import Group, Parameters


class SGD(FusedOptimizer):
    """Gradient descent, with momentum if asked.

    >>> import anyfloat as af
    >>> w = af.ones(2, dtype="bf16", requires_grad=True)
    >>> optimizer = af.optim.SGD([w], lr=0.25)
    >>> (w * w).sum().backward()
    >>> optimizer.step()
    >>> w.tolist()
    [0.5, 0.5]
    """

    _known = ("momentum_buffer",)
    _needs_step = False

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        update: str = "master",
        state_dtype: FormatLike | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
            update=update,
            state_dtype=state_dtype,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        checks.number(self._name, "dampening", group["dampening"], -math.inf)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ArgumentError(f"{self._name}: nesterov needs a momentum above 0, and no dampening")

    def _moments(self, group: Group) -> tuple[str, ...]:
        return self._known if group["momentum"] else ()

    def _numbers(self, group: Group) -> dict[str, float]:
        return {"momentum": group["momentum"], "share": 1 - group["dampening"]}

    @staticmethod
    def _rule(x: Any, gradient: Tensor, spec: UpdateSpec) -> Any:
        if not spec.options.moments:
            return x.lr * gradient
        x.momentum_buffer = x.momentum * x.momentum_buffer + where(x.step > 1, x.share, 1) * gradient
        return x.lr * (
            gradient + x.momentum * x.momentum_buffer if spec.options.nesterov else x.momentum_buffer
        )


class Adam(FusedOptimizer):
    """Steps scaled by running averages of the gradient and of its square.

    >>> import anyfloat as af
    >>> w = af.ones(2, dtype="float16", requires_grad=True)
    >>> w.grad = af.asarray([0, 2**-13])
    >>> af.optim.Adam([w], lr=0.125).step()
    >>> w.tolist()
    [1.0, 0.875]
    """

    _known = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        update: str = "master",
        state_dtype: FormatLike | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
            update=update,
            state_dtype=state_dtype,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        betas = group["betas"]
        is_pair = isinstance(betas, tuple | list) and len(betas) == 2
        if not is_pair or any(checks.number(self._name, "betas", each, 0, 1) == 1 for each in betas):
            raise ArgumentError(
                f"{self._name}: betas must be two numbers, at least 0 and below 1; got {betas!r}"
            )

    def _moments(self, group: Group) -> tuple[str, ...]:
        return self._known if group["amsgrad"] else self._known[:2]

    def _numbers(self, group: Group) -> dict[str, float]:
        first, second = group["betas"]
        return {
            "eps": group["eps"],
            "share1": 1 - first,
            "share2": 1 - second,
            "log_beta1": math.log(first or 1e-300),
            "log_beta2": math.log(second or 1e-300),
        }

    @staticmethod
    def _rule(x: Any, gradient: Tensor, spec: UpdateSpec) -> Any:
        x.exp_avg = _moving_average(x.exp_avg, x.share1, x.share1 * gradient)
        square = x.exp_avg_sq = _moving_average(x.exp_avg_sq, x.share2, x.share2 * gradient * gradient)
        if "max_exp_avg_sq" in spec.options.moments:
            square = x.max_exp_avg_sq = maximum(x.max_exp_avg_sq, square)
        return x.step_size * x.exp_avg / (sqrt(square) * x.correction + x.eps)


def _moving_average(old: Tensor, share: Tensor, part: Tensor) -> Tensor:
    """Update a moving average.

    A float32 near 1 holds few digits of its distance from 1, so the decay is given as that distance.
    """
    return old - share * old + part


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the weights and leaves the gradient alone.

    >>> import anyfloat as af
    >>> w = af.ones(1, requires_grad=True)
    >>> w.grad = af.zeros(1)
    >>> af.optim.AdamW([w], lr=0.5, weight_decay=0.5).step()
    >>> w.tolist()
    [0.75]
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        decoupled_weight_decay: bool = True,
        update: str = "master",
        state_dtype: FormatLike | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
            update=update,
            state_dtype=state_dtype,
        )


class RMSprop(FusedOptimizer):
    """Steps divided by the gradient's running root mean square, or if `centered` by its deviation.

    >>> import anyfloat as af
    >>> w = af.ones(1, requires_grad=True)
    >>> w.grad = af.full(1, 8.0)
    >>> af.optim.RMSprop([w], lr=0.125, alpha=0.75).step()
    >>> w.tolist()
    [0.75]
    """

    _known = ("square_avg", "momentum_buffer", "grad_avg")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        update: str = "master",
        state_dtype: FormatLike | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
            update=update,
            state_dtype=state_dtype,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        checks.number(self._name, "alpha", group["alpha"], 0, 1)

    def _moments(self, group: Group) -> tuple[str, ...]:
        moments = ["square_avg"]
        if group["momentum"]:
            moments.append("momentum_buffer")
        if group["centered"]:
            moments.append("grad_avg")
        return tuple(moments)

    def _numbers(self, group: Group) -> dict[str, float]:
        return {"eps": group["eps"], "share": 1 - group["alpha"], "momentum": group["momentum"]}

    @staticmethod
    def _rule(x: Any, gradient: Tensor, spec: UpdateSpec) -> Any:
        square = variance = _moving_average(x.square_avg, x.share, x.share * gradient * gradient)
        if "grad_avg" in spec.options.moments:
            # This is the new square_avg - grad_avg ** 2, in a form that rounding cannot make negative.
            deviation = gradient - x.grad_avg
            variance = (1 - x.share) * (
                maximum(x.square_avg - x.grad_avg * x.grad_avg, 0) + x.share * deviation * deviation
            )
            x.grad_avg = x.grad_avg + x.share * deviation
        x.square_avg = square
        direction = gradient / (sqrt(variance) + x.eps)
        if "momentum_buffer" in spec.options.moments:
            direction = x.momentum_buffer = x.momentum * x.momentum_buffer + direction
        return x.lr * direction
