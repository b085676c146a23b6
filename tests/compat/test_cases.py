"""Beside pytest-cases, which needs an older pytest. Run it with `tox -e cases`."""

import re

import pytest

HEAD = """
    from pytest_cases import fixture, fixture_ref, fixture_union, parametrize, parametrize_with_cases
    @pytest.fixture(scope="session")
    def bag(): return {}
    @fixture(scope="session")
    def box(): return {}
    either = fixture_union("either", [bag, box])
"""


@pytest.fixture
def project(project):
    project.plugins = None
    return project


@pytest.mark.parametrize(
    ("decorator", "arguments"),
    [
        ("@parametrize('store', [fixture_ref(bag), box])", "store"),
        ("@parametrize('store, n', [(fixture_ref(bag), 1), (box, 2)])", "store, n"),
        ("", "either"),
    ],
)
def test_state_behind_a_reference_or_a_union_ties(project, decorator, arguments):
    project.tests(f"""{HEAD}
    {decorator}
    def test_fill({arguments}): {arguments.partition(",")[0]}["k"] = 1
    @depends("test_fill")
    def test_bag(bag): assert bag["k"]
    @depends("test_fill")
    def test_box(box): assert box["k"]
    """)
    assert len(re.findall(r"^tie \d: 2 tests", project.run("--depends-plan").output, re.MULTILINE)) == 2
    project.run("-n2").has("4 passed")


@pytest.mark.parametrize(
    "cases",
    [
        "",
        "def case_fixed(bag): return 3",
        "@parametrize(n=[3, 4])\n    def case_many(n): return n",
    ],
)
def test_cases_are_paired(project, cases):
    project.tests(f"""{HEAD}
    def case_one(): return 1
    def case_two(): return 2
    {cases}
    @parametrize_with_cases("x", cases=".")
    def test_make(x): assert x % 2
    @depends("test_make", per="x")
    @parametrize_with_cases("x", cases=".")
    def test_use(x): assert x % 2
    """)
    outcomes = project.run("-n2").outcomes
    made = {name[4:]: outcome for name, outcome in outcomes.items() if name.startswith("make")}
    used = {name[3:]: outcome for name, outcome in outcomes.items() if name.startswith("use")}
    assert used == {case: outcome.replace("failed", "skipped") for case, outcome in made.items()}
    assert used["[two]"] == "skipped"
