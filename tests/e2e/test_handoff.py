import pytest

from pytest_xdepends import Handoff, HandoffError


def test_values_travel_downstream(both):
    both.tests("""
        from pytest_xdepends import HandoffError
        def test_a(handoff):
            rows = [1]
            handoff.update(rows=rows, key="a", secret="hunter" + "2")
            rows.append(2)
        @depends("test_a")
        def test_b(handoff):
            handoff["rows"].append(3)
            handoff["key"] = "b"
        @depends("test_a")
        def test_c(handoff): handoff["key"] = "c"
        @depends("test_b")
        def test_plain(): pass
        @depends("test_a", after="test_plain")
        def test_hidden(request):
            handoff = request.getfixturevalue("handoff")
            assert dict(handoff, secret=0) == {"key": "b", "rows": [1], "secret": 0}
        @depends("test_b", "test_c")
        def test_unrelated(handoff):
            with pytest.raises(HandoffError, match="test_x.py::test_b, test_x.py::test_c"):
                handoff.get("key")
            assert handoff.all("key") == {f"test_x.py::test_{name}": name for name in "abc"}
        def test_loose(handoff): assert "key" not in handoff
        @depends("test_a")
        def test_missing(handoff): handoff["nope"]
        def test_bad(handoff):
            handoff["x"] = {"hunter" + "2"}
    """)
    run = both.run("-vv", "--showlocals").expect(
        1, passed="a b c plain hidden unrelated loose", failed="missing bad"
    )
    run.has(
        "KeyError",
        "available keys: 'key', 'rows', 'secret'",
        "set is not plain data",
        '>       handoff["x"] =',
    )
    run.has("<Handoff keys=['key', 'rows', 'secret']>").lacks("hunter2")


def test_the_fixture_works_with_no_declarations(both):
    both.tests("def test_a(handoff):\n    handoff['k'] = 1\n    assert handoff == {'k': 1}").run().expect(
        passed="a"
    )


def holds_itself():
    value = []
    value += [value, value]
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({1, 2}, "set is not plain data"),
        ({1: 2}, "key is not a string"),
        ([float("nan")], "NaN"),
        (b"x", "bytes is not plain data"),
        (holds_itself(), "holds itself"),
        ("x" * 2**21, "1 MiB"),
        ("é" * 600_000, "1 MiB"),
    ],
    ids=range(7),
)
def test_what_is_not_a_value(value, message):
    handoff = Handoff()
    with pytest.raises(HandoffError, match=message):
        handoff["key"] = value
    assert not handoff


def test_the_limit_is_on_all_of_a_tests_values():
    handoff = Handoff()
    handoff["a"] = handoff["a"] = [0] * 400_000
    with pytest.raises(HandoffError, match="1 MiB"):
        handoff["b"] = "x" * 300_000
    del handoff["a"]
    handoff["b"] = "x" * 1_000_000
    assert list(handoff) == ["b"]


def test_a_suites_own_fixture_of_that_name_is_left_alone(project):
    project.write(
        "conftest.py", "@pytest.fixture(scope='module')\ndef call(handoff): return handoff['tower']"
    )
    project.tests("""
        @pytest.fixture(scope="session")
        def handoff(): return {"tower": "north"}
        def test_a(call): assert call == "north"
        @depends(on="test_a")
        def test_b(): pass
    """)
    project.write(
        "test_y.py",
        """
        def test_up(handoff): handoff["tower"] = "south"
        @depends(on="test_up")
        def test_ours(call): assert call == "south"
    """,
    )
    project.run().expect(passed="a b up ours")
    project.run("test_y.py", "test_x.py").expect(passed="a b up ours")


@pytest.mark.parametrize("mark", ["@depends(on='test_start')", ""])
def test_a_wide_fixture_reads_it_in_a_run_with_no_edge(both, mark):
    both.tests(f"""
        @pytest.fixture(scope="module")
        def port(handoff): return handoff.get("port", 80)
        def test_start(handoff): handoff["port"] = 81
        {mark}
        def test_b(): pass
        def test_c(port): assert port == 80
    """)
    both.run("test_x.py::test_c").expect(passed="c")


def test_a_message_is_kept_unless_it_holds_a_value(both):
    both.tests("""
        def test_kept(handoff):
            handoff["order"] = 90210
            raise TimeoutError("the warehouse did not answer")
        def test_whole(handoff):
            handoff["order"] = {"id": [90000 + 210]}
            raise TimeoutError(f"no order {handoff['order']['id'][0]}")
        def test_shortened(handoff):
            handoff["token"] = "".join(f"hunter{n}" for n in range(99))
            assert handoff["token"] == "x"
    """)
    both.run("--depends-html=p.html", "--depends-markdown=s.md").expect(1, failed="kept whole shortened")
    for text in map(both.read, ("p.html", "s.md")):
        assert "warehouse" in text and "90210" not in text and "hunter1" not in text


def test_hypothesis_lets_handoff_through_but_no_other_fixture(project):
    project.plugins.append("hypothesispytest")
    project.tests("""
        from hypothesis import given, settings, strategies
        def test_a(handoff): handoff["n"] = 1
        @depends("test_a")
        @settings(max_examples=2, deadline=None, database=None)
        @given(strategies.booleans())
        def test_b(handoff, flag): assert handoff["n"] == 1
        @given(strategies.booleans())
        def test_c(handoff, tmp_path, flag): pass
    """).run().expect(1, passed="a b", failed="c")
