import pytest

pytestmark = pytest.mark.integration


@pytest.mark.depends(on="test_db.py::test_seed", per="tenant")
def test_prices(call, tenant):
    assert call("GET", f"/{tenant}/products") == (200, {"tea": 450, "mug": 1200, "kettle": 3900})


def test_unknown_product_is_refused(call):
    assert call("POST", "/acme/orders/yacht") == (404, "no such product")
