import pytest
from shop import database

pytestmark = pytest.mark.smoke


def test_migrate(work):
    (work / "shop.db").unlink(missing_ok=True)
    assert database.migrate(work / "shop.db") == 3
    assert database.migrate(work / "shop.db") == 0


@pytest.mark.depends(on="test_migrate", lock="database")
def test_seed(work, tenant):
    assert database.seed(work / "shop.db", tenant) == 3
