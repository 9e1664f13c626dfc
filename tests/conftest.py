"""Options and fixtures of the whole suite."""

import os
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption(
        "--whole-grid",
        action="store_true",
        help="run every op in every format, in place of a seeded sample",
    )
    parser.addoption(
        "--device",
        action="append",
        help="a device for the tests that take one; may be given several times (default: cpu)",
    )
    parser.addoption("--forbid-skips", action="store_true", help="count a skipped test as failed")


def pytest_configure(config):
    config.addinivalue_line("markers", "whole_grid: runs only under --whole-grid")
    config.addinivalue_line("markers", "needs_float64: puts float64 on its device, whatever its parameters")
    # A run neither fills the user's kernel cache nor passes thanks to what is in it.
    if "ANYFLOAT_CACHE_DIR" not in os.environ:
        folder = os.environ["ANYFLOAT_CACHE_DIR"] = tempfile.mkdtemp(prefix="anyfloat-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        config.add_cleanup(lambda: os.environ.pop("ANYFLOAT_CACHE_DIR", None))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("whole_grid"):
        items[:] = [item for item in items if not item.get_closest_marker("whole_grid")]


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
            return True
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("forbid_skips"):
        report.outcome, report.longrepr = "failed", f"{report.longrepr[-1]}, under --forbid-skips"
    return report


@pytest.fixture
def device(request):
    """The name of each device that ``--device`` asks for."""
    return request.param


@pytest.fixture(scope="session")
def whole_grid(request):
    """Whether ``--whole-grid`` was given."""
    return request.config.getoption("whole_grid")
