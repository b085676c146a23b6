import pytest

pytestmark = pytest.mark.smoke


def test_health(call):
    assert call("GET", "/health") == (200, "ok")
