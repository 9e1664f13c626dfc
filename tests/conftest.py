"""Options and fixtures of the whole suite."""

import math
import os
import random
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("tests.support", "tests.ecosystem.support")
# SciPy reads this when it is first imported, which any test module may do.
os.environ["SCIPY_ARRAY_API"] = "1"
QUICK_STEP = 16
REFUSAL = "refused by the device"


def pytest_addoption(parser):
    parser.addoption(
        "--whole-grid",
        action="store_true",
        help="run every op in every format, in place of a seeded sample",
    )
    parser.addoption(
        "--quick",
        action="store_true",
        help=f"run a seeded 1 in {QUICK_STEP} of each test's cases, and no test that is marked slow",
    )
    parser.addoption("--rest", action="store_true", help="run what --quick leaves out")
    parser.addoption(
        "--device",
        action="append",
        help="a device for the tests that take one; may be given several times (default: cpu)",
    )
    parser.addoption("--only-devices", action="store_true", help="run only the tests that take a device")
    parser.addoption(
        "--one-in", type=int, default=1, metavar="N", help="run a seeded Nth of each test's cases"
    )
    parser.addoption("--emulate", action="store_true", help="stand in for CUDA and HIP; see tests/emulation")
    parser.addoption(
        "--guard-pages",
        choices=("start", "end"),
        help="put that side of each CPU buffer against a closed page",
    )
    parser.addoption("--forbid-skips", action="store_true", help="count a skipped test as failed")


def pytest_configure(config):
    config.addinivalue_line("markers", "whole_grid: runs only under --whole-grid")
    config.addinivalue_line("markers", "slow: takes seconds for each case, so --quick leaves it out")
    config.addinivalue_line("markers", "needs_float64: puts float64 on its device, whatever its parameters")
    config.addinivalue_line("markers", "only_on(*names): for these GPUs alone; 'cuda:*' names all of a kind")
    config.addinivalue_line("markers", "emulated: looks inside the stand-ins of --emulate")
    # A run neither fills the user's kernel cache nor passes thanks to what is in it.
    if "ANYFLOAT_CACHE_DIR" not in os.environ:
        folder = os.environ["ANYFLOAT_CACHE_DIR"] = tempfile.mkdtemp(prefix="anyfloat-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        config.add_cleanup(lambda: os.environ.pop("ANYFLOAT_CACHE_DIR", None))
    if config.getoption("whole_grid"):
        from tests.support import grid

        grid.is_whole = True
    if side := config.getoption("guard_pages"):
        from tests.support import guards

        guards.install(side)
    if config.getoption("emulate"):
        from tests import emulation

        emulation.install()
    if any(name.startswith("webgpu") for name in config.getoption("device") or ()):
        from tests.emulation import webgpu_rules

        webgpu_rules.install()


def _is_wanted(item, config):
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    device, only_on = parameters.get("device") or parameters.get("gpu"), item.get_closest_marker("only_on")
    return not (
        (item.get_closest_marker("whole_grid") and not config.getoption("whole_grid"))
        or (config.getoption("only_devices") and not device)
        or (
            only_on
            and device != "no-gpu"
            and device not in only_on.args
            and device.split(":")[0] + ":*" not in only_on.args
        )
        or (item.get_closest_marker("emulated") and not config.getoption("emulate"))
    )


def _one_in(step, items):
    """A seeded part of each test's cases, of which at least one stays."""
    by_test = {}
    for item in items:
        by_test.setdefault(item.nodeid.partition("[")[0], []).append(item)
    kept = set()
    for name, cases in by_test.items():
        kept.update(random.Random(name).sample(cases, math.ceil(len(cases) / step)))
    return [item for item in items if item in kept]


def pytest_collection_modifyitems(config, items):
    items[:] = _one_in(config.getoption("one_in"), [item for item in items if _is_wanted(item, config)])
    if config.getoption("quick") or config.getoption("rest"):
        quick = set(_one_in(QUICK_STEP, [item for item in items if not item.get_closest_marker("slow")]))
        items[:] = [item for item in items if (item in quick) == config.getoption("quick")]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", metafunc.config.getoption("device") or ["cpu"], indirect=True)
    if "gpu" in metafunc.fixturenames:
        gpus = [name for name in metafunc.config.getoption("device") or () if name != "cpu"]
        missing = pytest.param("no-gpu", marks=pytest.mark.skipif(True, reason="needs a GPU; see --device"))
        metafunc.parametrize("gpu", gpus or [missing])


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test that asks for a format which its device cannot hold must meet that error, and no other."""
    from tests.support.devices import is_beyond

    try:
        return (yield)
    except Exception as error:
        parameters = dict(getattr(getattr(pyfuncitem, "callspec", None), "params", {}))
        asked = [
            *parameters.values(),
            *(["float64"] if pyfuncitem.get_closest_marker("needs_float64") else []),
        ]
        if "has no float64" in str(error) and is_beyond(
            parameters.get("device") or parameters.get("gpu"), asked
        ):
            pyfuncitem.user_properties.append((REFUSAL, str(error)))
            return True
        raise


def pytest_report_teststatus(report):
    """A device's refusal has checked no result, so it is counted apart from the passes."""
    if report.when == "call" and report.passed and REFUSAL in dict(report.user_properties):
        return "refused", "r", "REFUSED"
    return None


def _unskipped(report, config):
    if report.skipped and config.getoption("forbid_skips"):
        report.outcome, report.longrepr = "failed", f"{report.longrepr[-1]}, under --forbid-skips"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unskipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A whole module is skipped here, when it is imported."""
    return _unskipped((yield), collector.config)


@pytest.fixture
def device(request):
    """The name of each device that ``--device`` asks for."""
    return request.param


@pytest.fixture(scope="session")
def whole_grid(request):
    """Whether ``--whole-grid`` was given."""
    return request.config.getoption("whole_grid")
