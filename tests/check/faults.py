"""Faults to plant in a worker of `anyfloat check`."""

import ctypes
import os
import time
from pathlib import Path

from anyfloat import ir
from anyfloat.ir.values import Value
from anyfloat.runtime import compiler


def _before_tracing(prefix, action):
    trace = compiler.trace

    def traced(kernel_spec, target):
        if kernel_spec.name.startswith(prefix):
            action()
        return trace(kernel_spec, target)

    compiler.trace = traced


def skew(prefix):
    """Generate the kernels whose names begin so with float32 sums that are 2^-16 too large."""
    trace = compiler.trace
    add = Value.__add__

    def skewed(x, y):
        total = add(x, y)
        return total * (1 + 2.0**-16) if total.type == ir.f32 else total

    def traced(kernel_spec, target):
        Value.__add__ = skewed if kernel_spec.name.startswith(prefix) else add
        try:
            return trace(kernel_spec, target)
        finally:
            Value.__add__ = add

    compiler.trace = traced


def crash(prefix):
    _before_tracing(prefix, lambda: ctypes.string_at(0))


def error(prefix):
    _before_tracing(prefix, lambda: 1 / 0)


def hang(prefix, marker):
    """The worker writes its process id to the file `marker`, and then sleeps."""

    def sleep():
        Path(f"{marker}.new").write_text(str(os.getpid()))
        os.replace(f"{marker}.new", marker)
        time.sleep(600)

    _before_tracing(prefix, sleep)
