import sys

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support import Project, warm_python  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, help="Multiplies the number of random suites.")
    parser.addoption("--cold", action="store_true", help="Start every process as a new interpreter.")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.module.SEEDS * metafunc.config.getoption("seeds")))


@pytest.fixture(scope="session")
def warm(pytestconfig):
    if pytestconfig.getoption("cold") or sys.platform != "linux":
        yield None
        return
    with warm_python() as variables:
        yield variables


@pytest.fixture
def project(tmp_path, warm):
    """Runs serially, unless a test passes `-n`."""
    return Project(tmp_path, warm=warm)


@pytest.fixture(params=[[], ["-n2"]], ids=["serial", "workers"])
def both(tmp_path, request, warm):
    """For what must be the same with and without workers."""
    return Project(tmp_path, request.param, warm)
