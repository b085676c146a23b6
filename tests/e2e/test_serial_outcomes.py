"""What an author has written down holds under `-n`, and no suite is refused that can be run."""

import json

import pytest


@pytest.mark.parametrize(
    "marks",
    [
        '@pytest.mark.dependency(depends=["fill"])\n        @pytest.mark.dependency(name="use")',
        '@depends(depends=["test_fill"])',
    ],
)
@pytest.mark.parametrize("fails", [False, True])
def test_an_edge_in_the_wrong_place_orders_and_ties_and_never_skips(project, marks, fails):
    run = project.tests(f"""
        @pytest.mark.dependency(name="fill")
        def test_fill(): assert not {fails}
        {marks}
        def test_use(): pass
    """).run("-n2")
    assert (run.in_order("fill", "use").company(), run.outcomes["use"]) == (["fill use"], "passed")


def test_a_stateful_fixture_ties_a_later_user_in_another_file(project):
    project.ini("depends_stateful_fixtures = db")
    project.write("conftest.py", "@pytest.fixture(scope='session')\ndef db(): pass")
    project.write("test_a.py", "def test_a(db): pass\n@depends('test_a')\ndef test_b(db): pass")
    assert project.tests("def test_c(db): pass").run("-n3").company() == ["a b c"]


STAGED = {
    "one/test_a.py": "def test_setup(): pass",
    "two/test_b.py": "def test_user(): pass",
    "z/test_c.py": "@depends(cleans_up='one/test_a.py::test_setup')\ndef test_cleanup(): pass",
}


def test_a_cleanup_that_comes_last_does_not_overtake_a_later_stage(project):
    project.ini("depends_stages =\n  one\n  two")
    for path, text in STAGED.items():
        project.write(path, text)
    project.run("-n2").in_order("setup", "user", "cleanup")
    project.run("one").expect(passed="setup cleanup")


def test_steps_go_as_they_are_written_beside_a_wide_parameter(both):
    run = both.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture(params=["pg", "my"])
        def db(request): return request.param
        def test_ping(db): pass
        @depends(steps=True)
        class TestOrder:
            def test_create(self): type(self).order = 1
            def test_store(self, db): assert self.order
    """).run()
    assert run.in_order("TestOrder::create", "TestOrder::store[pg]").code == 0, run


def test_a_module_fixture_with_a_lock_may_have_users_in_two_stages(both):
    both.ini("markers =\n  smoke\n  full\ndepends_stages = smoke full\ndepends_rules = fixture:db locks db")
    both.write(
        "conftest.py",
        """
        @pytest.fixture(scope="module")
        def db():
            (probe.folder() / "db").mkdir()
            yield
            (probe.folder() / "db").rmdir()
        """,
    )
    for file in "ab":
        tests = [f"@pytest.mark.{stage}\ndef test_{file}_{stage}(db): pass" for stage in ("smoke", "full")]
        both.write(f"test_{file}.py", "\n".join(tests))
    both.run().expect(passed="a_smoke a_full b_smoke b_full")


def test_a_shared_fixture_lends_its_lock_to_its_users_in_turn(both):
    run = both.tests("""
        from pytest_xdepends import shared_fixture
        @shared_fixture(lock="db")
        def db(): pass
        @depends(lock="db")
        @pytest.mark.parametrize("n", range(2))
        def test_own(db, n, lock_slots): assert lock_slots == {"db": 0}
        @depends(lock="db")
        def test_other(): pass
    """).run()
    steps = [event for event, _ in run.expect(passed="own[0] own[1] other").steps()]
    assert steps == ["start", "end"] * 3


def test_an_order_is_found_for_two_pairs_of_shared_fixtures(both):
    both.tests("""
        from pytest_xdepends import shared_fixture
        def service(lock): return shared_fixture(lock=lock)(lambda: None)
        pg, mysql, plain, tls = map(service, ["db", "db", "web", "web"])
        def test_1(pg, plain): pass
        def test_2(mysql, tls): pass
        def test_3(pg, tls): pass
        def test_4(pg, plain): pass
    """).run().expect(passed="1 2 3 4").in_order("4", "3", "2")


def test_a_refusal_under_strict_batches_names_that_option(project):
    scenario = (
        "@depends(steps=True, lock='x')\nclass Test{}:\n  def test_1(self): pass\n  def test_2(self): pass\n"
    )
    project.tests(scenario.format("A") + scenario.format("B"))
    project.run("--depends-schedule=batches").has("--depends-schedule=batches makes each batch wait")


def ties(project):
    project.run("--depends-save=run.json")
    return sorted(len(tie["tests"]) for tie in project.json("run.json")["ties"])


def test_a_modules_folder_does_not_merge_the_values_of_a_parameter(project):
    project.tests("""
        import pathlib, tempfile
        @pytest.fixture(scope="module")
        def folder(): return pathlib.Path(tempfile.mkdtemp(dir=probe.folder()))
        @pytest.fixture(scope="module", params="abcd")
        def kind(request): return request.param
        def test_write(folder, kind): (folder / kind).write_text("x")
        @depends("test_write")
        def test_read(folder, kind): assert (folder / kind).read_text()
    """)
    assert ties(project) == [2] * 4


@pytest.mark.parametrize("per", ["", ", per='k'"])
def test_cases_that_use_their_own_key_are_tied_in_pairs(project, per):
    project.tests(f"""
        made = {{}}
        @pytest.mark.parametrize("k", "abc")
        def test_make(k): made[k] = 1
        @depends("test_make"{per})
        @pytest.mark.parametrize("k", "abc")
        def test_read(k): assert made[k]
    """)
    assert ties(project) == [2] * 3
    assert project.run("-n3").code == 0


@pytest.mark.parametrize("write", ["write_text('x')", "touch()"])
def test_a_file_in_a_shared_fixtures_folder_ties_nothing(project, write):
    project.tests(f"""
        from pathlib import Path
        from pytest_xdepends import shared_fixture
        @shared_fixture
        def db(): return str(probe.folder())
        def test_write(db): (Path(db) / "schema").{write}
        @depends("test_write")
        def test_read(db): assert (Path(db) / "schema").exists()
    """)
    assert ties(project) == []


def test_shards_do_not_count_the_time_of_a_test_with_a_skip_mark(project):
    project.tests("""
        @pytest.mark.skip
        def test_slow(): pass
        @pytest.mark.parametrize("n", range(4))
        def test_quick(n): pass
    """)
    project.run("--depends-save=run.json", "--depends-always")
    record = project.json("run.json")
    for entry in record["tests"]:
        entry["duration"] = 100 if "slow" in entry["id"] else 1
    project.write("times.json", json.dumps(record))
    shard = project.collected("--depends-shard=1/2", "--depends-durations=times.json")
    assert sum("quick" in test for test in shard) == 2


def test_a_retry_keeps_the_properties_that_were_set_at_collection(both):
    both.write("conftest.py", "def pytest_itemcollected(item): item.user_properties.append(('id', 'T-1'))")
    both.tests("@depends(retries=1)\ndef test_a(): assert not probe.first_time('a')").run("--junitxml=j.xml")
    assert 'value="T-1"' in both.read("j.xml")


def test_a_pytestmark_that_is_no_list_does_no_harm(project):
    project.tests("def test_a(): pass\ntest_a.pytestmark = pytest.mark.skip\ndef test_b(): pass")
    project.run("test_x.py::test_b").expect(passed="b")


def test_a_variable_that_random_choices_has_made_ties(project):
    project.tests("""
        from random import choices
        NAME = "".join(choices("abc", k=9))
        def test_make(): (probe.folder() / NAME).touch()
        @depends("test_make")
        def test_find(): assert (probe.folder() / NAME).exists()
    """)
    assert ties(project) == [2]
