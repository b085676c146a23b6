"""With the old plugins installed. Run it with `tox -e rivals`."""

import pytest

MIXED = """
    @depends(on=["test_a"])
    def test_b(): pass
    @pytest.mark.dependency(depends=["test_a", "unknown"])
    def test_c(): pass
    def test_a(): pass
"""
OLD = ["depends", "pytest_dependency", "pytest_node_dependency.plugin"]


@pytest.mark.parametrize("order", ["installed", "ours first", "ours last"])
def test_no_clash(both, order):
    both.plugins = {
        "installed": None,
        "ours first": ["xdist", "xdepends", *OLD[:2]],
        "ours last": ["xdist", *OLD, "xdepends"],
    }[order]
    both.tests(MIXED).ini("required_plugins = pytest-depends\nautomark_dependency = true")
    run = both.run("--ignore-unknown-dependency", "--missing-dependency-action=error").expect(passed="a b c")
    run.once("xdepends: handling the markers of pytest-depends, pytest-dependency, pytest-node-dependency")


def test_depends_at_run_time(both):
    both.write(
        "conftest.py",
        """
        import pytest_dependency
        @pytest.fixture
        def needs_a(request): pytest_dependency.depends(request, ["test_a"])
    """,
    )
    both.write("test_y.py", "def test_a(): pass\ndef test_fixture(needs_a): pass").tests("""
        from pytest_dependency import depends as at_run_time
        @pytest.mark.dependency(name="good")
        def test_good(): pass
        @pytest.mark.dependency()
        def test_bad(): assert 0
        @pytest.mark.parametrize("name", ["good", "test_bad", "unknown"])
        def test_on(request, name): at_run_time(request, [name])
    """)
    run = both.run().expect(1, passed="a fixture good on[good]", failed="bad", skipped="on[bad] on[unknown]")
    assert run.worker["good"] == run.worker["bad"] == run.worker["on[good]"]


def test_depends_at_run_time_on_a_test_elsewhere_is_no_silent_skip(project):
    project.write("test_a.py", "def test_a(): pass").tests("""
        import pytest_dependency
        def test_b(request): pytest_dependency.depends(request, ["test_a.py::test_a"], scope="session")
    """)
    project.run().expect(passed="a b")
    project.run("-n2").expect(1, passed="a", failed="b").has("@pytest.mark.depends(on='test_a.py::test_a')")
    project.run("--depends-shard=2/2").expect(1, failed="b").has("is in another shard")
    project.run("test_a.py", "--depends-save=s.json")
    project.run("test_x.py", "--depends-resume=s.json").expect(passed="b")
    project.ini("depends_rules = test_x.py depends on test_a.py").run("-n2").expect(passed="a b")


@pytest.mark.parametrize(("name", "ties"), [("f'test_load[{model}]'", 2), ("'test_load[s]'", 1)])
def test_run_time_depends_ties_each_wide_value_unless_it_spells_out_a_case(both, name, ties):
    both.plugins = None
    both.tests(f"""
        from pytest_dependency import depends as depends_now
        @pytest.fixture(scope="module", params="sm")
        def model(request): return request.param
        @pytest.mark.dependency()
        def test_load(model): pass
        def test_ask(model, request): depends_now(request, [{name}])
    """)
    both.run("--depends-plan").has(f"tie {ties}:").lacks(f"tie {ties + 1}:")
    both.run().expect(passed="load[s] ask[s] load[m] ask[m]")
