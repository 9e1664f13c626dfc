"""From a kernel spec to code on a device, through the caches in memory and on disk."""

import logging
import re
import struct
import time
from dataclasses import dataclass

import numpy as np

from anyfloat import ir
from anyfloat.backends.driver import Program
from anyfloat.ir.nodes import Parameter
from anyfloat.kernels.schedule import KernelSpec
from anyfloat.process.interrupts import uninterrupted
from anyfloat.runtime import disk_cache
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.devices import Device

_log = logging.getLogger("anyfloat")


@dataclass(frozen=True)
class Compiled:
    program: Program
    parameters: tuple[str, ...]
    #: The layout of the argument block: 8 bytes for each parameter.
    block: struct.Struct
    #: The address of each buffer that is constant, by its name.
    constants: dict[str, int]


_compiled: BoundedCache[tuple[Device, KernelSpec], Compiled] = BoundedCache(4096)
_programs: BoundedCache[tuple[Device, str], Program] = BoundedCache(4096)
_PAGE = 4096
#: The long tables of formats, which last as formats do: each one's address, and what keeps its memory.
_constants: dict[tuple[Device, bytes], tuple[int, object]] = {}


def trace(kernel_spec: KernelSpec, target: ir.Target) -> ir.Kernel:
    return ir.trace(re.sub(r"\W", "_", kernel_spec.name, flags=re.ASCII)[:80], target, kernel_spec.body)


def compiled(device: Device, kernel_spec: KernelSpec) -> Compiled:
    return _compiled.get((device, kernel_spec)) or uninterrupted(_compile, device, kernel_spec)


def _compile(device: Device, kernel_spec: KernelSpec) -> Compiled:
    kernel = trace(kernel_spec, device._driver.target)
    names = tuple(parameter.name for parameter in kernel.parameters)
    block = struct.Struct("<" + "".join(map(_packing, kernel.parameters)))
    constants = {name: _uploaded(device, data) for data, name in kernel.constants.items()}
    return _compiled.add((device, kernel_spec), Compiled(_program(device, kernel), names, block, constants))


def _uploaded(device: Device, data: bytes) -> int:
    if (device, data) not in _constants:
        address, owner = device._allocator.fresh(len(data) + -len(data) % _PAGE)
        device._driver.upload(address, np.frombuffer(data, np.uint8).ctypes.data, len(data))
        device._driver.synchronize()  # any stream may read it
        _constants.setdefault((device, data), (address, owner))
    return _constants[device, data][0]


def _program(device: Device, kernel: ir.Kernel) -> Program:
    driver = device._driver
    source = device._backend.print_kernel(kernel, driver.target)
    compiler = driver.compiler()
    key = disk_cache.key_for(compiler or "", source)
    if found := _programs.get((device, key)):
        return found
    image = disk_cache.read(key) if compiler else None
    if image is None:
        start = time.perf_counter()
        image = driver.compile(source)
        _log.debug("compiled %s for %s in %.1f ms", kernel.name, device, 1e3 * (time.perf_counter() - start))
        if compiler:
            disk_cache.write(key, image)
    return _programs.add((device, key), driver.load(image, kernel))


def _packing(parameter: Parameter) -> str:
    type = parameter.type
    if type is None or type.kind == "uint":
        return "Q"
    return {32: "f4x", 64: "d"}[type.bits] if type.is_float else "q"
