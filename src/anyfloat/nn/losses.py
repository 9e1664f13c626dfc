"""The losses as modules."""

from collections.abc import Callable
from typing import Any, ClassVar

from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional import classification, losses
from anyfloat.nn.layer import Layer


class _Loss(Layer):
    """A loss that calls a function with the keywords that it was made with, which are its attributes."""

    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, **keywords: Any) -> None:
        super().__init__()
        self._keywords = tuple(keywords)
        for name, value in keywords.items():
            if name.endswith("weight"):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return type(self)._function(input, target, **{name: getattr(self, name) for name in self._keywords})


class MSELoss(_Loss):
    """See `functional.mse_loss`.

    >>> import anyfloat as af
    >>> af.nn.MSELoss()(af.ones(2), af.zeros(2)).item()
    1.0
    """

    _function = staticmethod(losses.mse_loss)

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class RMSELoss(_Loss):
    """See `functional.rmse_loss`.

    >>> import anyfloat as af
    >>> af.nn.RMSELoss()(af.full(4, 2.0), af.zeros(4)).item()
    2.0
    """

    _function = staticmethod(losses.rmse_loss)

    def __init__(self) -> None:
        super().__init__()


class L1Loss(_Loss):
    """See `functional.l1_loss`.

    >>> import anyfloat as af
    >>> af.nn.L1Loss()(af.ones(2), af.zeros(2)).item()
    1.0
    """

    _function = staticmethod(losses.l1_loss)

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class HuberLoss(_Loss):
    """See `functional.huber_loss`.

    >>> import anyfloat as af
    >>> af.nn.HuberLoss()(af.ones(2), af.zeros(2)).item()
    0.5
    """

    _function = staticmethod(losses.huber_loss)

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction, delta=delta)


class SmoothL1Loss(_Loss):
    """See `functional.smooth_l1_loss`.

    >>> import anyfloat as af
    >>> af.nn.SmoothL1Loss()(af.ones(2), af.zeros(2)).item()
    0.5
    """

    _function = staticmethod(losses.smooth_l1_loss)

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction, beta=beta)


class BCELoss(_Loss):
    """See `functional.binary_cross_entropy`.

    >>> import anyfloat as af
    >>> af.nn.BCELoss()(af.zeros(2), af.ones(2)).item()
    100.0
    """

    _function = staticmethod(losses.binary_cross_entropy)

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        super().__init__(weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss):
    """See `functional.binary_cross_entropy_with_logits`.

    >>> import anyfloat as af
    >>> af.nn.BCEWithLogitsLoss()(af.full(2, 50.0), af.zeros(2)).item()
    50.0
    """

    _function = staticmethod(losses.binary_cross_entropy_with_logits)

    def __init__(
        self, weight: Tensor | None = None, *, reduction: str = "mean", pos_weight: Tensor | None = None
    ) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)


class KLDivLoss(_Loss):
    """See `functional.kl_div`.

    >>> import anyfloat as af
    >>> af.nn.KLDivLoss()(af.full(1, -2.0), af.ones(1)).item()
    2.0
    """

    _function = staticmethod(losses.kl_div)

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)


class CrossEntropyLoss(_Loss):
    """See `functional.cross_entropy`.

    >>> import anyfloat as af
    >>> af.nn.CrossEntropyLoss()(af.asarray([[50.0, 0.0]]), af.asarray([1])).item()
    50.0
    """

    _function = staticmethod(classification.cross_entropy)

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            weight=weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
        )


class NLLLoss(_Loss):
    """See `functional.nll_loss`.

    >>> import anyfloat as af
    >>> af.nn.NLLLoss()(af.asarray([[-1.0, -2.0]]), af.asarray([1])).item()
    2.0
    """

    _function = staticmethod(classification.nll_loss)

    def __init__(
        self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=reduction)
