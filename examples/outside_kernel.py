"""A kernel from another library, with no copy and with a derivative: PyTorch's Bessel function. Needs torch.

python examples/outside_kernel.py
"""

import torch

import anyfloat as af


def outside(kernel, x):
    """Both ways, DLPack shares the memory."""
    return af.from_dlpack(kernel(torch.from_dlpack(x.detach())))


class BesselI0(af.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return outside(torch.special.i0, x)

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * outside(torch.special.i1, x)


def surprise(concentration, angles):
    """The mean negative log-likelihood of a von Mises distribution about zero, but for a constant."""
    return af.log(BesselI0.apply(concentration)) - concentration * af.cos(angles).mean()


if __name__ == "__main__":
    angles = af.asarray([-0.9, -0.4, 0.1, 0.3, 0.6, 1.4], dtype=af.float64)
    concentration = af.ones((), dtype=af.float64, requires_grad=True)
    optimizer = af.optim.SGD([concentration], lr=4)
    for _ in range(100):
        optimizer.zero_grad()
        surprise(concentration, angles).backward()
        optimizer.step()
    print(f"The likeliest concentration is {concentration.item():.8f}")
