"""Beside the real packages. Run it with `tox -e plugins`."""

import pytest

RANDOM_FILE = "".join(f"def test_{name}(): pass\n" for name in "abcdefgh")


def using(project, *plugins):
    project.plugins += plugins
    return project


def test_the_last_attempt_decides(both):
    using(both, "rerunfailures").tests("""
        def test_flaky(handoff):
            assert not handoff
            handoff["attempt"] = 1 if probe.first_time("flaky") else 2
            assert handoff["attempt"] == 2
        @depends("test_flaky")
        def test_a(handoff): assert handoff["attempt"] == 2
        def test_broken(): assert 0
        @depends("test_broken")
        def test_b(): pass
    """)
    run = both.run("--reruns=1")
    assert run.outcomes == {"flaky": "rerun+passed", "a": "passed", "broken": "rerun+failed", "b": "skipped"}


def test_a_crash_is_retried(project):
    using(project, "rerunfailures").tests("""
        def test_once(handoff):
            assert not handoff
            handoff["k"] = 1
            if probe.first_time("once"): os._exit(1)
        def test_always(): os._exit(1)
        @depends("test_once")
        def test_a(): pass
        @depends("test_always")
        def test_b(): pass
    """)
    run = project.run("-n2", "--reruns=1")
    assert run.outcomes == {"once": "rerun+passed", "a": "passed", "always": "rerun+failed", "b": "skipped"}


def test_a_retry_that_has_lost_its_state_is_no_success(project):
    using(project, "rerunfailures").tests("""
        def test_a(): pass
        @depends("test_a", same_worker=True)
        def test_b(): os._exit(1)
    """)
    assert project.run("-n1", "--reruns=1").has("state lost").code == 1


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_random_order_holds_where_it_can(project, workers):
    using(project, "randomly").tests(RANDOM_FILE).write("test_y.py", RANDOM_FILE.replace("test_", "test_y"))
    shuffled = project.run("--randomly-seed=5").order
    first, last = shuffled[0], shuffled[-1]
    files = {name: "test_y.py" if len(name) > 1 else "test_x.py" for name in (first, last)}
    project.ini(f"depends_rules = {files[first]}::test_{first} depends on {files[last]}::test_{last}")
    assert project.run("--randomly-seed=5", workers).order == [last, *shuffled[:-1]]


def test_shards_ignore_a_shuffle(project):
    using(project, "randomly").tests(RANDOM_FILE + "@depends('test_a')\ndef test_z(): pass")
    runs = [
        project.run("--depends-shard=1/3", f"--randomly-seed={seed}").has("3 passed") for seed in range(3)
    ]
    assert set(runs[0].order) == set(runs[1].order) == set(runs[2].order)


def test_pytest_order(project):
    using(project, "pytest_order").tests("""
        def test_a(): pass
        def test_b(): pass
        @pytest.mark.order(2)
        def test_c(): pass
        @pytest.mark.order(1)
        @depends("test_b")
        def test_d(): pass
    """)
    assert project.run("-pno:cacheprovider").order == project.run("-n1").order == list("bdca")


def test_django(both):
    using(both, "pytest_django.plugin").ini("DJANGO_SETTINGS_MODULE = settings\npythonpath = .")
    both.write(
        "settings.py", "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': ':memory:'}}"
    )
    both.tests("""
        def test_plain(): pass
        def test_needed(): pass
        @pytest.mark.django_db(transaction=True)
        def test_transaction(): pass
        @pytest.mark.django_db
        @depends("test_needed")
        def test_db(): pass
    """)
    run = both.run().expect(passed="plain needed transaction db").in_order("needed", "db")
    assert both.mode or run.order == ["needed", "db", "transaction", "plain"]


def test_waiting_is_not_timed(project):
    # The timer is a stand-in that notes when it runs, so no real time has to pass.
    using(project, "timeout").write(
        "conftest.py",
        """
        def pytest_timeout_set_timer(item): probe.note("timer", item.name); return True
    """,
    )
    project.tests("def test_a(): pass\n@pytest.mark.timeout(1)\n@depends('test_a')\ndef test_b(): pass")
    events = [(event, name) for event, name, _ in project.run("-n2").expect(passed="a b").events]
    assert events.index(("end", "test_x.py::test_a")) < events.index(("timer", "test_b"))


def test_the_thread_method_is_a_crash(project):
    using(project, "timeout").tests("""
        @pytest.mark.timeout(0.2, method="thread")
        def test_a(): probe.wait_for("never")
        @depends("test_a")
        def test_b(): pass
    """)
    project.run("-n2").expect(1, failed="a", skipped="b")


def test_a_late_teardown_is_timed(project):
    using(project, "timeout").tests("""
        @pytest.fixture(scope="module")
        def wide(): yield; probe.wait_for("never")
        @pytest.mark.timeout(3)
        def test_a(wide): probe.signal("a")
        @depends(lock="any")
        def test_b(): probe.wait_for("a")
    """)
    project.run("-n2").has("2 passed, 1 error", "Failed: Timeout")


def test_split(both):
    using(both, "pytest-split").tests(RANDOM_FILE + "@depends('test_a')\ndef test_z(): pass")
    both.run("--splits=3", "--group=3").expect(passed="a g h z")


def test_cov_asyncio_and_html(both):
    using(both, "pytest_cov", "asyncio", "html", "html_fixtures", "metadata").ini("asyncio_mode = auto")
    both.write("lib.py", "def one():\n    return 1\ndef two():\n    return 2").tests("""
        import asyncio, lib, pytest_asyncio
        @pytest_asyncio.fixture
        async def later(): await asyncio.sleep(0); yield lib.one()
        @depends("test_a")
        async def test_b(handoff): assert handoff["n"] == lib.two()
        async def test_a(later, handoff): handoff["n"] = later + 1
        async def test_fails(): assert 0
        @depends("test_fails")
        async def test_c(): pass
    """)
    both.run("--cov=lib", "--html=r.html").expect(1, passed="a b", failed="fails", skipped="c").has("100%\n")
    page = (both.root / "r.html").read_text(encoding="utf-8")
    assert "2 Passed" in page and "blocked by test_x.py::test_fails (failed)" in page
