"""Fusion of elementwise ops into reductions and products, as their epilogues and prologues.

It is done only where the schedule then adds the same terms in the same order, and so keeps the bits, and
needs no more launches. So no epilogue costs a product its method.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from anyfloat.core.dispatch import plan_for, stated
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import stored_as
from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.graph.attached import NotAttachable, WithEpilogue, WithPrologue, sum_of
from anyfloat.graph.dataflow import Dataflow
from anyfloat.graph.expressions import Builder, cost_of, is_copy, is_elementwise
from anyfloat.graph.graph import Graph, Node, Value, kinds_of
from anyfloat.graph.passes.elementwise import MAX_GPU_BUFFERS
from anyfloat.kernels.problems import Contraction, Convolution
from anyfloat.layout import is_dense
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec

#: A GPU's kernel has its epilogue once for each accumulator of a thread.
_MAX_CPU_COST = 150
_MAX_GPU_COST = 30
#: A product may pack an operand several times.
_MAX_PRODUCT_PROLOGUE_COST = 8

#: It is given a producer and its reader, with their numbers, and gives one node for both if it can.
_Merge = Callable[[Dataflow, int, Node, int, Node], Node | None]


def _is_all_of(read: Value, written: Value) -> bool:
    """Whether a row-major intermediate begins its memory, and a view of it has as many elements."""
    is_same = read.planes == written.planes and read.spec.format is written.spec.format
    is_whole = written.planes[0].offset == 0 and is_dense(written.spec.layout)
    return is_same and is_whole and read.spec.size == written.spec.size


def _fits(function: Node, core: Node) -> bool:
    if len(function.outputs) != 1 or any(len(each.planes) > 1 for each in function.inputs):
        return False
    if function.outputs[0].spec.device is CPU:
        return cost_of(function) <= _MAX_CPU_COST
    assert core.plan
    buffers = len(function.reads) + len(core.reads) + len(core.plan.workspace_bytes)
    return cost_of(function) <= _MAX_GPU_COST and buffers <= MAX_GPU_BUFFERS


def _scalar_parts(node: Node) -> int:
    assert node.plan
    return sum(len(convert(each)) for convert, each in zip(node.plan.converters, node.scalars, strict=False))


@lru_cache(maxsize=1024)
def _keeps_order(
    primitive: KernelPrimitive, core: Plan, kinds: tuple[Kind, ...], outs: tuple[Spec, ...]
) -> bool:
    target = core.device._driver.target
    try:
        new = stated(primitive, kinds, outs).schedule(target)
    except NotAttachable:
        return False
    old = core.schedule(target)
    return new.orders == old.orders and len(new.launches) <= len(old.launches)


def _merged(primitive: KernelPrimitive, core: Plan, operands: Sequence[Any], last: Node) -> Node | None:
    """Give the node for an attached primitive, which writes what the `last` of its two nodes did."""
    assert last.plan
    kinds = tuple(kinds_of(operands))
    outs = tuple([each.spec for each in last.outputs]) if last.plan.outputs else ()
    if not _keeps_order(primitive, core, kinds, outs):
        return None
    return replace(last, op=primitive.name, operands=tuple(operands), plan=plan_for(primitive, kinds, outs))


def _with_epilogue(flow: Dataflow, number: int, core: Node, until: int, function: Node) -> Node | None:
    if not (core.plan and sum_of(core.plan) and is_elementwise(function) and _fits(function, core)):
        return None
    (written,) = core.outputs
    read, *others = {each for each in function.inputs if each.memories & written.memories}
    (output,) = function.outputs
    is_whole = _is_all_of(read, written) and is_dense(read.spec.layout) and read.spec.size == output.spec.size
    if others or not is_whole or not flow.can_wait(core, number, until, is_elementwise=False):
        return None
    builder = Builder()
    builder.expression(read)
    format = output.spec.format
    results = (stored_as(builder.results_of(function)[0], format),)
    then = (
        None if is_copy(function) else element_function(results, tuple(builder.leaves), _scalar_parts(core))
    )
    primitive = WithEpilogue(core.op, core.plan, then, output.spec.shape, format)
    return _merged(primitive, core.plan, [*core.operands, *builder.operands[1:]], function)


def _with_prologue(flow: Dataflow, number: int, function: Node, until: int, core: Node) -> Node | None:
    problem = sum_of(core.plan)
    if not (core.plan and problem and is_elementwise(function) and _fits(function, core)):
        return None
    if isinstance(problem, Convolution):
        return None
    if isinstance(problem, Contraction) and cost_of(function) > _MAX_PRODUCT_PROLOGUE_COST:
        return None
    (written,) = function.outputs
    place, *others = (n for n, each in enumerate(core.inputs) if each.memories & written.memories)
    read = core.inputs[place]
    # A copy is made to bring an operand into another order, which the op then relies on.
    if others or is_copy(function) or not function.inputs or not _is_all_of(read, written):
        return None
    if not flow.can_wait(function, number, until, is_elementwise=False):
        return None
    builder = Builder()
    builder.expression(function.inputs[0])
    first = element_function((builder.add_edge(function),), tuple(builder.leaves), _scalar_parts(core))
    operands = [function.inputs[0] if each is read else each for each in core.operands]
    primitive = WithPrologue(core.op, core.plan, place, first, written.spec.shape)
    return _merged(primitive, core.plan, [*operands, *builder.operands[1:]], core)


def _merging(graph: Graph, merge: _Merge) -> Graph:
    """Merge nodes into the only readers of their results. A node takes part in one merge at most."""
    flow = Dataflow(graph)
    changed: dict[int, Node | None] = {}
    for number, node in enumerate(graph.nodes):
        readers = {reader for reader, _ in flow.readers_of_intermediate(number)}
        if len(readers) == 1 and changed.keys().isdisjoint((number, *readers)):
            (until,) = readers
            if merged := merge(flow, number, node, until, graph.nodes[until]):
                changed[number] = None
                changed[until] = merged
    nodes = (changed.get(number, node) for number, node in enumerate(graph.nodes))
    return replace(graph, nodes=[each for each in nodes if each])


def with_epilogues(graph: Graph) -> Graph:
    return _merging(graph, _with_epilogue)


def with_prologues(graph: Graph) -> Graph:
    return _merging(graph, _with_prologue)
