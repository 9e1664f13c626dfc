"""A correlation of one or two axes as one problem, on the devices that have a schedule for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from anyfloat.core.dispatch import run
from anyfloat.core.expressions import leaf
from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.core.symbols import Trace
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, arithmetic_format, widest_arithmetic
from anyfloat.kernels.problems import Convolution, Operand, Sliding
from anyfloat.kernels.scheduling import takes_convolution
from anyfloat.layout import Axis, shape_of
from anyfloat.nn.functional.conv.windows import Windows
from anyfloat.numerics.reducers import Sum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.precision.options import Precision
from anyfloat.runtime.plans import Plan


@dataclass(frozen=True)
class DirectCorrelation(KernelPrimitive):
    """Its operands are the signal, the weight as (outputs, channels of a group and taps), and any bias."""

    name: str
    windows: Windows
    groups: int
    wide: Format
    format: Format

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        x, weight, *biases = plan.inputs
        shape = (x.layout[0].size, weight.layout[0].size, *(each.positions for each in self.windows))
        output = _planes(self.output(plan, self.format, shape))
        sizes = shape_of(output.layout)
        extras = tuple(
            each.arranged(tuple(each.layout[0] if n == 1 else Axis(size, 0) for n, size in enumerate(sizes)))
            for each in biases
        )
        trace = Trace()
        accumulator = leaf(0, self.wide)
        leaves = [leaf(2, each.format) for each in biases]
        value = sum((astype(trace.symbol(each), self.wide) for each in leaves), trace.symbol(accumulator))
        epilogue = Precision().finish(trace.expression(value), (accumulator,), output.format, leaves)
        plan.problems.append(
            Convolution(
                _planes(x),
                weight,
                output,
                _sliding(self.windows),
                self.groups,
                Sum(self.wide),
                epilogue,
                extras,
            )
        )

    def applied(self, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None = None) -> Tensor:
        """Run the kernel. It reads a signal from any column on, so a packed one is widened first."""
        if x.dtype.is_block or x.dtype.storage_bits < 8:
            x = astype(x, arithmetic_format(x.dtype))
        operands = (x, reshape(weight, (weight.shape[0], -1)), *(() if bias is None else (bias,)))
        return run(self, operands, () if out is None else (out,))[0]


def _planes(x: Operand) -> Operand:
    return x if len(x.layout) == 4 else x.arranged((*x.layout[:2], Axis(1, 0), x.layout[2]))


def _sliding(windows: Windows) -> tuple[Sliding, Sliding]:
    *others, last = (Sliding(each.taps, each.stride, each.dilation, each.before) for each in windows)
    return (others[0] if others else Sliding(1, 1, 1, 0)), last


@lru_cache(maxsize=1024)
def direct_correlation(
    op: str, windows: Windows, groups: int, channels: int, is_for_cpu: bool, *formats: Format
) -> DirectCorrelation | None:
    """The primitive for a group of so many channels, if there is one. The last format is the result's."""
    wide = widest_arithmetic(formats)
    if not is_for_cpu or len(windows) > 2 or not all(each.kind == "f" for each in formats):
        return None
    if not takes_convolution(channels, _sliding(windows), wide):
        return None
    return DirectCorrelation(op, windows, groups, wide, formats[-1])
