import subprocess
import sys

import pytest

pytestmark = pytest.mark.smoke


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # the process outlives the test on purpose
@pytest.mark.depends(on=["test_build.py", "test_db.py::test_migrate"])
def test_start_service(work, handoff):
    command = [sys.executable, work / "shop.pyz", work / "shop.db"]
    service = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    with service.stdout:
        handoff["port"] = int(service.stdout.readline())
    assert service.poll() is None


@pytest.mark.depends(on="test_start_service")
def test_health(call):
    assert call("GET", "/health") == (200, "ok")


@pytest.mark.depends(cleans_up="test_start_service")
def test_stop_service(call):
    assert call("POST", "/stop") == (200, "stopping")
