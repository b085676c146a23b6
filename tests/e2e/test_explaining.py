"""--depends-explain and --depends-check, and the hint that leads to them."""

import re
import shlex

PRICES = """
    MODE = ["eu"]
    @pytest.mark.parametrize("i", range(8))
    def test_first(i): pass
    def test_us(): MODE[:] = ["us"]
    def test_tidy(): MODE[:] = ["eu"]
    def test_euros(): assert MODE == ["eu"]
"""


def files(project):
    return {path for path in project.root.rglob("*") if "__pycache__" not in path.parts}


def test_a_record_leads_to_the_polluter_its_cleaner_and_the_rule(project):
    project.tests(PRICES).run("-n1", "-knot tidy", "--depends-save=r.json").has(
        "--depends-explain=test_x.py::test_euros"
    )
    before = files(project)
    run = project.run("--depends-explain=r.json").has(
        "test_x.py::test_euros fails after test_x.py::test_us, unless test_x.py::test_tidy has run too.",
        "    test_x.py runs in order",
    )
    assert run.code == 0 and files(project) == before
    command = re.search("To see it: pytest (.*)", run.output)[1]
    project.run(*shlex.split(command)).expect(1, passed="us", failed="euros")
    project.run("--depends-explain=test_euros").has("fails after test_x.py::test_us")  # from the cache


def test_each_kind_of_failure_in_a_serial_run(project):
    project.write("store.py", "dirt = []").write(
        "test_a.py",
        """
        import store
        @pytest.mark.parametrize("n", range(40))
        def test_n(n): n == 13 and store.dirt.append(1)
    """,
    ).tests("""
        import store
        def test_broken(): assert 0
        def test_victim(): assert not store.dirt
        def test_needy(): assert store.dirt
        def test_flaky(): assert not probe.first_time("flaky")
    """)
    run = project.run("--depends-explain=test_x.py::test_victim").has(
        "fails after test_a.py::test_n[13].", "test_a.py::test_n[13] runs isolated"
    )
    assert sum(name != "victim" for name in run.order) <= 5 * 41
    project.run("--depends-explain=test_broken").has("fails by itself", "No rule can fix it")
    project.run("--depends-explain=test_needy").has(
        "unless it runs after test_a.py::test_n[13], in the same process"
    )
    project.run("--depends-explain=test_flaky").has("is flaky")
    assert project.run("--depends-explain=test_absent").has("neither a record's file nor a test").code == 4


def test_a_clash_of_fixtures_is_hinted_at_and_explained(project):
    project.write(
        "conftest.py",
        """
        @pytest.fixture(scope="module")
        def db(request):
            with open("db", "w") as file: file.write(request.module.__name__)
    """,
    )
    for name in "ab":
        project.write(
            f"test_{name}.py",
            f"""
            @depends(in_order=True)
            class TestC:
                def test_{name}1(self, db): probe.worker() == "main" or probe.meet("{name}", "a", "b")
                def test_{name}2(self, db): assert open("db").read() == __name__
        """,
        )
    run = project.run("-n2", "--depends-save=r.json").has("had the fixture db up too", "fixture:db locks db")
    assert run.code == 1
    project.run("--depends-explain=r.json").has(
        "clash when they run at the same time, over db", "fixture:db locks db"
    )


def test_only_the_first_failure_gets_the_command(project):
    project.tests("@depends(lock='a')\n@pytest.mark.parametrize('n', range(30))\ndef test_n(n): assert 0")
    project.run("-n2").once("--depends-explain")


def test_a_check_finds_what_a_selection_leans_on(project):
    project.write("store.py", "token = []").write(
        "test_a.py", "import store\ndef test_login(): store.token.append(1)"
    )
    project.write("test_slow.py", "@pytest.mark.parametrize('n', range(20))\ndef test_n(n): pass").write(
        "test_new.py",
        """
        import store
        own = []
        def test_call(): assert store.token
        def test_make(): own.append(1)
        def test_use(): assert own
    """,
    )
    before = files(project)
    run = project.run("--depends-check", "test_new.py").has(
        "test_new.py shares a worker with test_a.py", "test_new.py runs in order", "failed, with 2 causes"
    )
    assert run.code == 1 and files(project) == before
    project.write(
        "xdepends.rules", "test_new.py runs in order\ntest_new.py depends on test_a.py with same_worker=True"
    )
    assert project.run("--depends-check", "test_new.py").has("The check has passed").code == 0


def test_a_check_explains_one_victim_of_a_polluter_and_not_each(project):
    project.tests("""
        import store
        def test_pollutes(): setattr(store, "".join(["is_", "polluted"]), True)
        @pytest.mark.parametrize("n", range(3))
        def test_victim(n): assert not store.is_polluted
    """).write("store.py", "is_polluted = False")
    project.run("--depends-check").once("fails after test_x.py::test_pollutes").has("with 1 cause")


def test_each_of_two_polluters_gets_a_rule(project):
    project.write("store.py", "dirt = []").tests("import store\ndef test_victim(): assert not store.dirt")
    project.write(
        "test_a.py", "import store\n" + "".join(f"def test_{n}(): store.dirt.append(1)\n" for n in "12")
    )
    run = project.run("--depends-explain=test_victim")
    project.write("xdepends.rules", "\n".join(re.findall(r"^    (.*)", run.output, re.MULTILINE)))
    project.run("-n1").expect(passed="1 2 victim")


def test_a_red_run_with_no_marks_leaves_what_explaining_needs_and_a_green_one_nothing(project):
    project.tests("""
        import pathlib
        @pytest.fixture(scope="session", autouse=True)
        def db():
            yield
            pathlib.Path("row").unlink(missing_ok=True)
            probe.signal("emptied")
        def test_quick(): "MEET" in os.environ and probe.wait_for("written")
        @pytest.fixture
        def row(): pathlib.Path("row").touch()
        def test_slow(row):
            if "MEET" in os.environ: probe.meet("written", "emptied")
            assert os.path.exists("row")
    """)
    assert (
        project.run("-n2", "-kquick").code == 0 and not (project.root / ".pytest_cache/v/xdepends").exists()
    )
    project.run("-n2", env={"MEET": "1"}).expect(1, passed="quick", failed="slow")
    project.run("--depends-explain=test_slow").has("clash when they run at the same time", "fixture:db locks")


def test_the_order_of_a_record_is_replayed(project):
    project.write("store.py", "dirt = []").write(
        "test_c.py", "import store\ndef test_c(): store.dirt.append(1)"
    )
    project.write("test_b.py", "import store\ndef test_b(): assert not store.dirt")
    project.run("-n1", "test_c.py", "test_b.py", "--depends-save=r.json")
    project.run("--depends-explain=r.json").has("test_b fails after test_c.py, which comes later")


def test_explaining_says_when_it_has_found_nothing(project):
    assert (
        project.tests("def test_a(): pass").run("--depends-explain=test_a").has("No cause was found").code
        == 1
    )
