import pytest
from playwright.sync_api import expect


@pytest.mark.parametrize("path", ["/", "/offers", "/help"])
def test_welcome(page, path):
    page.goto(path)
    expect(page.get_by_role("heading")).to_have_text("Welcome")


@pytest.mark.depends(steps=True)
class TestCart:
    def test_open(self, step_page):
        step_page.goto("/")

    def test_add(self, step_page):
        step_page.get_by_role("button").click()

    def test_total(self, step_page):
        expect(step_page.get_by_role("status")).to_have_text("1")
