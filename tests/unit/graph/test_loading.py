"""Which files a reference makes us import. Each import may be slow, or fail."""

import pytest
from suites import Planning, case, depends

from pytest_xdepends.graph.declarations import Place, Test
from pytest_xdepends.graph.results import Cause


def on_disk():
    return [
        case("db/test_db.py::migrate", depends(name="schema")),
        case("db/test_seed.py::seed"),
        case("web/test_web.py::serve"),
    ]


@pytest.mark.parametrize(
    ("reference", "imported", "found"),
    [
        ("near", "", "near"),
        ("db/test_db.py::migrate", "db", "migrate"),
        ("db/test_db.py", "db", "migrate"),
        ("db", "db seed", "migrate seed"),
        ("*/test_web.py::s*", "web", "serve"),
        ("project/web/test_web.py", "web", "serve"),
        ("schema", "db seed web", "migrate"),
        ("sch*", "db seed web", "migrate"),
    ],
)
def test_only_a_custom_name_loads_the_whole_suite(reference, imported, found):
    plan = Planning(case("near"), case("asker", depends(reference)), disk=on_disk())
    assert sorted(plan.disk.imported) == sorted(
        f"{'web' if one == 'web' else 'db'}/test_{one}.py" for one in imported.split()
    )
    assert [test.rpartition("::")[2] for test in plan.waits("asker").split()] == found.split()


def test_a_function_given_as_itself_means_the_nearest_test_made_from_it():
    def inherited(): ...

    tests = [case("One::inherited"), case("Two::inherited"), case("Two::asker", depends(on=inherited))]
    tests[0].function = tests[1].function = inherited
    assert Planning(*tests).waits("Two::asker") == "Two::inherited"


def test_a_function_that_a_decorator_has_replaced_is_found_by_its_address():
    def wrapped(): ...

    assert Planning(case("wrapped"), case("asker", depends(on=wrapped))).waits("asker") == "wrapped"


def test_a_case_that_pytest_escapes_can_be_written_plainly():
    assert Planning(case("a", n="caf\\xe9"), case("b", depends("a[café]"))).waits("b") == "a[caf\\xe9]"


@pytest.mark.parametrize("reference", ["broken.py", "broken.py::anything", "b*.py::any*"])
def test_a_file_that_does_not_import_stands_for_all_that_it_may_hold(reference):
    broken = Test(Place("broken.py", "broken.py"), "")
    broken.out = Cause("broken.py", "collection error", True)
    plan = Planning(broken, case("asker", depends(reference)), select="asker")
    (cause,) = plan.absent_causes("asker")
    assert cause.startswith("broken.py") and cause.endswith("(collection error)")
    assert not plan.errors
