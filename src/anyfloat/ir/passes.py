"""What is done to a whole kernel after tracing. CSE and loop-invariant hoisting happen while it is traced."""

from anyfloat.errors import KernelError
from anyfloat.ir.machine import Target
from anyfloat.ir.nodes import Block, Kernel

_EFFECTS = frozenset(
    {"store", "prefetch", "atomic", "barrier", "effect", "write", "range", "loop", "if", "exit"}
)


def remove_dead_code(kernel: Kernel) -> None:
    """Drop the nodes that no effect depends on."""
    _sweep(kernel.body, set())


def _sweep(block: Block, used: set[int]) -> None:
    kept = []
    for node in reversed(block.nodes):
        if id(node) in used or node.op in _EFFECTS:
            for inner in node.blocks:
                _sweep(inner, used)
            used.update(map(id, node.arguments))
            kept.append(node)
    block.nodes = kept[::-1]
    block.known.clear()


def check_limits(kernel: Kernel, target: Target) -> None:
    """Refuse a kernel that its target cannot run."""
    if kernel.shared_bytes > target.shared_bytes:
        raise KernelError(
            f"{kernel.name}: needs {kernel.shared_bytes} bytes of shared memory, "
            f"and {target.name} has {target.shared_bytes}"
        )
    if target.family == "cpu" and kernel.group_size != 1:
        raise KernelError(f"{kernel.name}: a CPU workgroup has one thread, not {kernel.group_size}")
