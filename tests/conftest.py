import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support import Project  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, help="Multiplies the number of random suites.")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.module.SEEDS * metafunc.config.getoption("seeds")))


@pytest.fixture
def project(tmp_path):
    """Runs serially, unless a test passes `-n`."""
    return Project(tmp_path)


@pytest.fixture(params=[[], ["-n2"]], ids=["serial", "workers"])
def both(tmp_path, request):
    """For what must be the same with and without workers."""
    return Project(tmp_path, request.param)
