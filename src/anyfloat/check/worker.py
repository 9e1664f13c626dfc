"""The process that opens the device: `python -m anyfloat.check.worker DEVICE`.

It writes a line of JSON about the device, and then one for each case whose name it reads from stdin.
"""

import faulthandler
import json
import os
import platform
import queue
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import llvmlite
import ml_dtypes
import numpy as np

import anyfloat as af
from anyfloat.check.catalogue import CASES, SPEED, family_of
from anyfloat.check.comparing import Mismatch
from anyfloat.check.outcomes import Machine, Outcome, Status
from anyfloat.check.probe import Probe, Refused
from anyfloat.errors import DeviceError
from anyfloat.runtime.devices import Device, resolve
from anyfloat.runtime.plans import Plan, listening


def _machine(device: Device) -> Machine:
    capabilities = device._driver.capabilities
    versions = {
        "anyfloat": af.__version__,
        "Python": platform.python_version(),
        **{module.__name__: module.__version__ for module in (np, ml_dtypes, llvmlite)},
        platform.system(): f"{platform.release()} {platform.machine()}",
    }
    description = capabilities.description + (" (software)" if capabilities.is_software else "")
    return Machine(
        device.name, description, capabilities.details, versions, device._driver.target.has("library")
    )


def _names(plans: Iterable[Plan]) -> tuple[list[str], list[str]]:
    """The kernels of some plans, and their calls of a vendor's library."""
    kernels: list[str] = []
    calls: list[str] = []
    for plan in plans:
        launches = enumerate(plan.schedule(plan.device._driver.target).launches)
        kernels += [
            each.kernel_spec.name for number, each in launches if number not in plan.prepared.replaced
        ]
        calls += [call.name for _, call in plan.prepared.calls.values()]
    return list(dict.fromkeys(kernels)), list(dict.fromkeys(calls))


def _described(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"


def run_case(name: str, device: Device) -> Outcome:
    plans: dict[Plan, None] = {}
    listener = None if family_of(name) == SPEED else lambda plan, views, scalars: plans.setdefault(plan)
    status: Status = "passed"
    detail = ""
    rate = None
    start = time.perf_counter()
    try:
        with listening(listener), np.errstate(all="ignore"):
            rate = CASES[name](Probe(device))
        af.synchronize(device)
    except Refused as refusal:
        status = "refused"
        detail = str(refusal)
    except Mismatch as mismatch:
        status = "failed"
        detail = str(mismatch)
    except Exception as error:
        status = "raised"
        detail = _described(error)
    kernels, calls = _names(plan for plan in plans if plan.device is device)
    return Outcome(name, status, time.perf_counter() - start, detail, kernels, calls, rate)


def _read_names(names: queue.SimpleQueue[str]) -> None:
    """Stdin ends when the supervisor does, however that comes about. So does this process, in any case."""
    for line in sys.stdin:
        names.put(line.strip())
    os._exit(0)


def main(device_name: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # drivers print too
    faulthandler.enable(all_threads=False)
    names: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read_names, args=(names,)).start()
    try:
        try:
            device = resolve(device_name)
        except DeviceError as error:
            print(json.dumps({"error": str(error)}), file=replies, flush=True)
            return
        print(json.dumps(asdict(_machine(device))), file=replies, flush=True)
        while True:
            print(json.dumps(asdict(run_case(names.get(), device))), file=replies, flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # an orderly exit would wait for the thread that reads


if __name__ == "__main__":
    main(sys.argv[1])
