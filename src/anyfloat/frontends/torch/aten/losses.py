"""Loss functions."""

from collections.abc import Callable

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Thunk, pull_back, widened
from anyfloat.frontends.torch.aten.table import preserved
from anyfloat.nn import functional

#: The reductions, by ATen's numbers for them.
_REDUCTIONS = ("none", "mean", "sum")


@preserved("cross_entropy_loss")
def cross_entropy(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    return functional.cross_entropy(
        self,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=_REDUCTIONS[reduction],
        label_smoothing=label_smoothing,
    )


@preserved("nll_loss_nd")
def nll_loss(
    self: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1, ignore_index: int = -100
) -> Tensor:
    return functional.nll_loss(
        self, target, weight, ignore_index=ignore_index, reduction=_REDUCTIONS[reduction]
    )


@preserved("nll_loss_forward", "nll_loss2d_forward")
def nll_loss_forward(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Thunk]:
    labels = target.reshape(()) if self.ndim == 1 else target

    def total_weight() -> Tensor:
        if _REDUCTIONS[reduction] == "none" and self.ndim > 1:
            return af.zeros((), device=self.device)
        is_counted = labels != ignore_index
        if weight is None:
            return af.count_nonzero(is_counted)
        return af.sum(af.where(is_counted, widened(af.take(weight, af.where(is_counted, labels, 0))), 0))

    return nll_loss(self, labels, weight, reduction, ignore_index), total_weight


@preserved("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    return pull_back(
        lambda x: nll_loss_forward(x, target, weight, reduction, ignore_index)[0], grad_output, self
    )[0]


def _regression(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda self, target, reduction=1: loss(
        *af.broadcast_arrays(self, target), reduction=_REDUCTIONS[reduction]
    )


preserved("mse_loss")(_regression(functional.mse_loss))
preserved("l1_loss")(_regression(functional.l1_loss))


@preserved("smooth_l1_loss")
def smooth_l1_loss(self: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Tensor:
    x, y = af.broadcast_arrays(self, target)
    return functional.smooth_l1_loss(x, y, reduction=_REDUCTIONS[reduction], beta=beta)


@preserved("huber_loss")
def huber_loss(self: Tensor, target: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    x, y = af.broadcast_arrays(self, target)
    return functional.huber_loss(x, y, _REDUCTIONS[reduction], delta)


@preserved("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = 1,
) -> Tensor:
    return functional.binary_cross_entropy_with_logits(
        self, target, weight, reduction=_REDUCTIONS[reduction], pos_weight=pos_weight
    )
