"""Leaving a rank's batch out of a step, so that nothing of it reaches the model, not even a NaN."""

from collections import Counter
from weakref import WeakKeyDictionary

from anyfloat.autograd import engine
from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import arithmetic_format
from anyfloat.ops.creation import zeros
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.precision import loss_scale

#: This counts how often each rank has given `weighted` a count of 0. It is the same on all ranks.
counts = Counter[int]()
#: These are the counts as they were when each model last asked.
_earlier = WeakKeyDictionary[object, Counter[int]]()


def watch(model: object) -> None:
    """Count a model's absences from now on."""
    _earlier[model] = counts.copy()


def least_absent(model: object, size: int) -> int:
    """The first of the ranks that have been left out least often since the model last asked."""
    absent = counts - _earlier.get(model, Counter())
    watch(model)
    return min(range(size), key=absent.__getitem__)


def gated(loss: Tensor, is_counted: Tensor | None) -> Tensor:
    """`loss`, whose gradients are replaced by zeros unless it is counted. With None, it is known not to be.

    That is done where they arrive, since a gradient of 0 becomes NaN on its way past a NaN activation.
    """
    root = tape.record_of("weighted", loss)
    if root is None:
        return loss
    # The arguments of `af.grad` are where its gradients arrive.
    ends = {each for each in engine.history(root) if not each.parents or each.name == "grad"}
    ordered = engine.history(root, ends)
    # In reverse, so that `backward` meets the leaves and their hooks in the same order as on other ranks.
    sources = [each for each in reversed(ordered) if each in ends]

    def derivative(gradient: Tensor, is_counted: Tensor | None) -> list[Tensor | None]:
        if is_counted is None:
            specs = (each.spec for each in sources)
            return [zeros(each.shape, arithmetic_format(each.format), device=each.device) for each in specs]
        with loss_scale.passing_back(ordered):
            found = engine.gradients(ordered, gradient, ends, retain=True)
        return [
            where(is_counted, gated(found.pop(each), is_counted), 0) if each in found else None
            for each in sources
        ]

    result = loss.detach()
    result._record = _Gate("weighted", result._spec, sources, derivative, (is_counted,))
    result._record.behind = [each for each in ordered if each not in ends]
    return result


class _Gate(tape.Record):
    """A record that stands for those behind it. Another loss may share them, so they are freed last."""

    __slots__ = ("behind",)
    behind: list[tape.Record]

    def free(self) -> None:
        tape.remember(self, "function", "after_backward")
        self.function = None
        behind = self.behind

        def free_behind() -> None:
            for each in behind:
                each.free()

        self.after_backward = free_behind
