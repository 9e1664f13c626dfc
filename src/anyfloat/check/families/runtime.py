"""What surrounds the kernels: transfers, streams, replays and the transformations."""

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import close, same, values_of
from anyfloat.check.probe import Cases, Probe
from anyfloat.core.tensor import Tensor
from anyfloat.runtime.plans import listening


def _round_trips(probe: Probe) -> None:
    for count in (0, 1, 4099, 20_000_003):
        data = np.frombuffer(probe.random.bytes(count), np.uint8)
        x = af.asarray(data, device=probe.device, copy=True)
        same(f"{count} bytes", x.numpy(), data)
        same(f"{count} bytes, without the first 3", x[3:].numpy(), data[3:])


def _views(probe: Probe) -> None:
    for format in (af.float6_e3m2fn, af.q4_k):
        x, values = probe.normal((5, 512), format)
        same(f"a view of {format}", x[1::2, 256:], values[1::2, 256:])


def _streams(probe: Probe) -> None:
    """Each op must wait for the one before it, which is on the other stream."""
    x, values = probe.normal((50_001,), af.int32)
    streams = [af.Stream(probe.device) for _ in range(2)]
    for step in range(6):
        with streams[step % 2]:
            x = x + x
    same("x", x, values * 64)


def _replay(probe: Probe) -> None:
    """A replay runs fused kernels from a list or a graph, on arguments at other addresses each time."""
    weight, matrix = probe.normal((48, 64), af.float32)

    def step(x: Tensor) -> Tensor:
        return af.sum(af.maximum(x @ weight.T, 0) * 2, axis=1)

    jitted = af.jit(step)
    operands = [probe.normal((40, 64), af.float32) for _ in range(4)]
    with listening(None):  # a jitted function that is listened to runs plainly
        results = [jitted(x) for x, _ in operands]
    for call, ((x, values), result) in enumerate(zip(operands, results, strict=True), 1):
        exact = np.sum(np.maximum(values @ matrix.T, 0) * 2, 1)
        close(f"call {call}", result, exact, np.sum(np.abs(values) @ np.abs(matrix.T) * 2, 1))
        same(f"call {call}, against the plain function", result, values_of(step(x)))


def _vmap_of_grad(probe: Probe) -> None:
    x, examples = probe.normal((5, 33), af.float32)
    weight, matrix = probe.normal((20, 33), af.float32)
    result = af.vmap(af.grad(lambda x: af.sum(af.square(weight @ x))))(x)
    size = 2 * np.abs(examples) @ np.abs(matrix.T) @ np.abs(matrix)
    close("gradients", result, 2 * examples @ matrix.T @ matrix, size)


def _scan(probe: Probe) -> None:
    x, values = probe.normal((12, 301), af.int32)
    with listening(None):
        last, outputs = af.scan(lambda carry, row: (carry + row, carry * 3), x[0], x[1:])
    same("the carry", last, values.sum(0))
    same("the outputs", outputs, values.cumsum(0)[:-1] * 3)


TRANSFERS: Cases = {"bytes": _round_trips, "views": _views, "streams": _streams}
TRANSFORMS: Cases = {"jit": _replay, "vmap-of-grad": _vmap_of_grad, "scan": _scan}
