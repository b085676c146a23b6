import zipapp
import zipfile

import pytest

pytestmark = pytest.mark.smoke


def test_build(work, pytestconfig):
    zipapp.create_archive(
        pytestconfig.rootpath,
        work / "shop.pyz",
        main="shop.service:main",
        filter=lambda path: path.parts[0] == "shop" and path.suffix == ".py",
    )
    with zipfile.ZipFile(work / "shop.pyz") as archive:
        assert "shop/service.py" in archive.namelist()
