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


def pytest_configure(config):
    config.addinivalue_line("markers", "whole_grid: runs only under --whole-grid")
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


@pytest.fixture
def device(request):
    """The name of each device that ``--device`` asks for."""
    return request.param


@pytest.fixture(scope="session")
def whole_grid(request):
    """Whether ``--whole-grid`` was given."""
    return request.config.getoption("whole_grid")
