"""The recipes of docs/guides/django.md."""

import re

import pytest

from support import DOCS

RECIPES = re.findall(r"```python\n(.*?)```", (DOCS / "guides" / "django.md").read_text("utf-8"), re.DOTALL)
SETTINGS = """
    INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.sqlite3"}}
"""
SUITE = """
    from django.contrib.auth.models import Group
    @pytest.mark.django_db
    @pytest.mark.parametrize("n", range(4))
    def test_empty(n): assert not Group.objects.exists()
    @depends(steps=True, retries=1)
    @pytest.mark.{}
    class TestGroups:
        def test_make(self): Group.objects.create(name="staff")
        def test_find(self): assert Group.objects.get() and not probe.first_time("find")
"""


@pytest.fixture
def site(both):
    both.plugins.append("django")
    return both.write("settings.py", SETTINGS).ini("DJANGO_SETTINGS_MODULE = settings\npythonpath = .")


def test_one_migration_and_rows_that_last_through_the_steps(site):
    noting = 'call_command("migrate"); probe.note("migrated")'
    site.write("conftest.py", "\n".join(RECIPES).replace('call_command("migrate")', noting))
    run = site.tests(SUITE.format("usefixtures('rows')")).run().has("6 passed", "1 flaky test")
    assert len(run.notes("migrated")) == 1
    assert not (site.root / "real.sqlite3").exists()


def test_a_step_that_has_lost_its_rows_is_told_why(site):
    site.tests(SUITE.format("django_db")).run().has("1 failed", "pytest-django undoes each test's changes")
