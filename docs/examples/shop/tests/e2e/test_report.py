import pytest
from shop import database


@pytest.mark.depends(on="tests/test_orders.py::test_ship")
def test_sales_report(work, handoff):
    report = database.sales(work / "shop.db")
    amounts = {order: cents for orders in report.values() for order, cents in orders.items()}
    assert [amounts[order] for order in handoff.all("order").values()] == [3900] * 4
