"""Work that needs Python in the middle of a step, such as a message. Under `jit` each replay does it anew."""

from collections.abc import Callable, Sequence

from anyfloat.core import capture, copies, tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import CaptureError
from anyfloat.runtime import batches


def host_call(
    op: str, work: Callable[..., Sequence[Tensor]], *reads: Tensor, takes_batches: bool = False
) -> Sequence[Tensor]:
    """`work(*reads)`, which may read values on the host and gives new tensors. No gradient flows through it.

    It must not change its arguments, nor reach in any other way a tensor that the step uses. Under
    `vmap` it is called for each example, unless it `takes_batches` along further first axes of all tensors.
    """
    if batches.in_use and (batch := batches.innermost(reads)):
        return batch.call_on_host(op, work, reads, takes_batches=takes_batches)
    recorder = capture.current()
    count = len(reads)
    with capture.paused(), tape.recording(False):
        results = work(*reads)
        if not recorder:
            return results
        results = [copies.copy(each) for each in results]  # a replay takes them to be dense and apart

    def again(*tensors: Tensor) -> None:
        with tape.recording(False):
            for target, result in zip(tensors[count:], work(*tensors[:count]), strict=True):
                if (result.dtype, result.shape) != (target.dtype, target.shape):
                    raise CaptureError(
                        f"{op}: gave {target.dtype} of shape {target.shape} when jit captured it, and now "
                        f"{result.dtype} of shape {result.shape}; pad to one shape, or call it outside jit"
                    )
                copies.copy_planes(target, result)

    recorder.called(op, again, reads, results)
    return results
