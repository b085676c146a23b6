import pytest

pytestmark = pytest.mark.integration


@pytest.mark.depends(on="test_db.py::test_seed", per="tenant")
def test_place_order(call, tenant, handoff):
    status, order = call("POST", f"/{tenant}/orders/kettle")
    assert status == 201
    handoff["order"] = order


@pytest.mark.depends(on="test_place_order", per="tenant", lock="payment_gateway")
def test_pay(call, tenant, handoff, gateway):
    assert call("POST", f"/{tenant}/orders/{handoff['order']}/pay", Gateway=gateway) == (200, "paid")


@pytest.mark.depends(on="test_pay", per="tenant")
def test_ship(call, tenant, handoff):
    assert call("POST", f"/{tenant}/orders/{handoff['order']}/ship") == (200, "shipped")


@pytest.mark.depends(on="test_ship", per="tenant")
def test_paying_twice_is_refused(call, tenant, handoff):
    assert call("POST", f"/{tenant}/orders/{handoff['order']}/pay") == (409, "the order is not placed")
