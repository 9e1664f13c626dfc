"""Losses over classes, which lie along axis 1.

With labels, each row's loss is one kernel and its gradient another, and no probability is ever stored.
"""

from functools import partial
from typing import Any, NamedTuple

from anyfloat.core import tape
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integer, check_choice
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor, owning, positions
from anyfloat.errors import ShapeError
from anyfloat.formats import Format, arithmetic_format, catalogue
from anyfloat.nn.functional.checks import check_labels, real_number, real_tensor
from anyfloat.nn.functional.formulas import float_format, formula, widened
from anyfloat.nn.functional.losses import REDUCTIONS, reduced
from anyfloat.numerics.reducers import Extreme, Sum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import exp, log
from anyfloat.ops.elementwise.masking import chained, weighted
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.views import expand_dims, reshape
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.ops.reduction.softmax import log_softmax, softmax


class _LabelLoss(NamedTuple):
    """A row's loss is the sum over its classes of `share * -log(probability)`.

    After the input, its kernels take the labels, each class's number, and any weights.
    """

    wide: Format
    classes: int
    ignored: int
    smoothing: float
    has_logits: bool

    def share(self, label: Tensor, class_index: Tensor, weight: Tensor | None = None) -> Tensor:
        share = astype(astype(class_index, catalogue.int32) == astype(label, catalogue.int32), self.wide)
        if self.smoothing:
            share = share * (1 - self.smoothing) + self.smoothing / self.classes
        return where(
            label == self.ignored, 0, share if weight is None else weighted(share, astype(weight, self.wide))
        )

    def _shifted_logits(self, fold: Fold, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each logit less the row's largest, and the sum of their exponentials."""
        shifted = astype(x, self.wide) - fold(Extreme(self.wide, largest=True), x)
        return shifted, fold(Sum(self.wide), exp(shifted))

    def loss(self, fold: Fold, x: Tensor, *labels: Tensor) -> Tensor:
        share = self.share(*labels)
        logarithm = astype(x, self.wide)
        if self.has_logits:
            shifted, sum_exp = self._shifted_logits(fold, x)
            logarithm = shifted - log(sum_exp)
        return fold(Sum(self.wide), where(share == 0, 0, -share * logarithm))

    def logits_vjp(self, fold: Fold, x: Tensor, gradient: Tensor, *labels: Tensor) -> Tensor:
        share = self.share(*labels)
        shifted, sum_exp = self._shifted_logits(fold, x)
        return _logits_vjp(gradient, share, exp(shifted) * (1 / sum_exp), fold(Sum(self.wide), share))

    def gradient(self, over: RowAxes, gradient: Tensor, x: Tensor, *labels: Tensor) -> tuple[Tensor]:
        if self.has_logits and not (tape.record_of(over.op, gradient) or tape.record_of(over.op, x)):
            return (over.evaluate(self.logits_vjp, x, gradient, *labels, key=self),)
        share = formula(_share, (*labels, None)[:3], self)
        if not self.has_logits:
            return (chained(-gradient, share),)
        probabilities = softmax(astype(x, self.wide, copy=False), over.axes)
        return (_logits_vjp(gradient, share, probabilities, reductions.sum(share, over.axes, keepdims=True)),)


def _share(label: Tensor, class_index: Tensor, weight: Tensor | None, call: _LabelLoss) -> Tensor:
    return call.share(label, class_index, weight)


def _logits_vjp(gradient: Tensor, share: Tensor, probability: Tensor, target_mass: Tensor) -> Tensor:
    """The gradient of the logits.

    A row that does not count gets no gradient, whatever it holds, and even if the mean is NaN.
    """
    return chained(gradient, weighted(target_mass, probability) - share)


def _counts(label: Tensor, ignored: int, wide: Format) -> Tensor:
    return astype(label != ignored, wide)


def _checked(op: str, input: Tensor, weight: Tensor | None, reduction: str) -> tuple[Tensor, int, Any]:
    """The input, its axis of classes, and the weights along that axis."""
    check_choice(op, "reduction", reduction, REDUCTIONS)
    x = real_tensor(op, input)
    axis = 1 if x.ndim > 1 else 0
    if not x.ndim or not 0 < x.shape[axis] < 1 << 31:
        raise ShapeError(f"{op}: the input must be (classes,) or (batch, classes, ...), got shape {x.shape}")
    if weight is None:
        return x, axis, None
    weight = real_tensor(op, weight)
    if weight.shape != (x.shape[axis],):
        raise ShapeError(
            f"{op}: weight needs one entry for each of {x.shape[axis]} classes, got {weight.shape}"
        )
    return x, axis, reshape(weight, (-1, *[1] * (x.ndim - 1 - axis)))


def _by_labels(
    op: str, x: Tensor, axis: int, label: Tensor, weight: Any, ignored: int, reduction: str, smoothing: float
) -> Tensor:
    rest = (*x.shape[:axis], *x.shape[axis + 1 :])
    if label.shape != rest:
        raise ShapeError(
            f"{op}: an input of shape {x.shape} needs labels of shape {rest}, got {label.shape}; classes lie "
            f"along axis {axis}"
        )
    check_one_device(op, x, label)
    tape.refuse_gradient(op, weight, "give the target as probabilities")
    format = float_format(x)
    ignored = as_integer(op, "ignore_index", ignored)
    check_labels(op, "a label", label, x.shape[axis], ignored)
    call = _LabelLoss(arithmetic_format(format), x.shape[axis], ignored, smoothing, op == "cross_entropy")
    over = RowAxes(op, (axis,))
    class_indices = positions((call.classes, *[1] * (x.ndim - 1 - axis)), x.device)
    labels = (expand_dims(label, axis), class_indices, *([] if weight is None else [weight]))

    def rule(wanted: Wanted, x: Tensor) -> tuple[Tensor, Vjp]:
        return over.evaluate(call.loss, x, *labels, key=call), Vjp(partial(call.gradient, over), (x, *labels))

    losses = apply(Composite(op, rule), (x,))
    if reduction != "mean":
        return reduced(owning(reshape(losses, rest)), reduction, format)
    if weight is None:
        counts = formula(_counts, (label,), ignored, call.wide)
    else:
        counts = formula(_share, labels, call._replace(smoothing=0.0))
    return astype(reductions.sum(losses) / reductions.sum(counts), format, copy=False)


def _terms(
    logarithm: Tensor, target: Tensor, weight: Tensor | None, smoothing: float, classes: int
) -> Tensor:
    share = astype(target, logarithm.dtype) * (1 - smoothing) + smoothing / classes
    return -weighted(share if weight is None else chained(astype(weight, share.dtype), share), logarithm)


@operation
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`-log(softmax(input))` at each label, or weighted by a `target` of probabilities in the input's shape.

    >>> import anyfloat as af
    >>> af.nn.functional.cross_entropy(af.asarray([[200.0, 0.0], [0.0, 0.0]]), af.asarray([1, -100])).item()
    200.0
    """
    op = "cross_entropy"
    x, axis, weight = _checked(op, input, weight, reduction)
    target = as_tensor(op, target)
    smoothing = real_number(op, "label_smoothing", label_smoothing, 0, 1)
    if target.shape != x.shape or target.dtype.kind != "f":
        return _by_labels(op, x, axis, target, weight, ignore_index, reduction, smoothing)
    format = float_format(x, target)
    terms = formula(_terms, (log_softmax(widened(x, format), axis), target, weight), smoothing, x.shape[axis])
    return reduced(reductions.sum(terms, axis), reduction, format)


@operation
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`-input` at each label, for an input that holds the logarithms of probabilities.

    >>> import anyfloat as af
    >>> af.nn.functional.nll_loss(af.asarray([[-1.0, -2.0], [-3.0, -4.0]]), af.asarray([0, 1])).item()
    2.5
    """
    op = "nll_loss"
    x, axis, weight = _checked(op, input, weight, reduction)
    return _by_labels(op, x, axis, as_tensor(op, target), weight, ignore_index, reduction, 0.0)
