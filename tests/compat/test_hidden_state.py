"""State that other plugins keep or hide."""

import pytest

SETTINGS = """
    INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
"""


def with_django(project):
    project.plugins += ["pytest_django.plugin"]
    return project.ini("DJANGO_SETTINGS_MODULE = settings\npythonpath = .").write("settings.py", SETTINGS)


def workers_of(run, prefix=""):
    return {worker for name, worker in run.worker.items() if name.startswith(prefix)}


def test_the_order_of_pytest_django(both):
    with_django(both).tests("""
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


@pytest.mark.parametrize("workers", ["-n1", "-n2"])
def test_no_worker_flushes_rows_that_a_test_still_needs(project, workers):
    with_django(project).remember({"flush": 9}).tests("""
        from django.contrib.auth.models import Group
        @pytest.fixture(scope="session")
        def django_db_setup(django_db_setup, django_db_blocker):
            with django_db_blocker.unblock(): Group.objects.create(name="staff")
        @pytest.mark.django_db(transaction=True)
        def test_flush(): pass
        @depends("test_flush")
        def test_after(): pass
        @pytest.mark.parametrize("n", range(6))
        def test_read(db, n): assert Group.objects.count() == 1
    """)
    project.run(workers).has("8 passed")


def test_a_committed_row_ties_and_one_that_is_rolled_back_does_not(project):
    with_django(project).tests("""
        from django.contrib.auth.models import Group
        def test_commit(django_db_setup, django_db_blocker):
            with django_db_blocker.unblock(): Group.objects.create(name="staff")
        @depends("test_commit")
        @pytest.mark.parametrize("n", range(4))
        def test_tied(db, n): assert Group.objects.filter(name="staff").exists()
    """)
    assert len(workers_of(project.run("-n2").has("5 passed"))) == 1
    project.tests("""
        def test_first(db): pass
        @depends("test_first")
        @pytest.mark.parametrize("n", "ab")
        def test_free(db, n): probe.meet(n, "a", "b")
    """)
    project.run("-n2").has("3 passed")


def test_hypothesis_does_not_hide_a_write(project):
    project.plugins += ["hypothesispytest"]
    project.tests("""
        from hypothesis import given, settings, strategies
        few = settings(max_examples=3, deadline=None, database=None, suppress_health_check=["too_slow"])
        seen = []
        @few
        @given(strategies.none())
        def test_fill(value): seen.append(value)
        @depends("test_fill")
        @pytest.mark.parametrize("n", range(4))
        @few
        @given(value=strategies.none())
        def test_read(n, value): assert seen
    """)
    assert len(workers_of(project.run("-n2").has("5 passed"))) == 1


def test_a_shared_fixture_under_async_fixtures(both):
    both.plugins += ["asyncio"]
    both.ini("""
        asyncio_mode = auto
        asyncio_default_fixture_loop_scope = session
        asyncio_default_test_loop_scope = session
    """)
    both.tests("""
        import asyncio, pytest_xdepends
        @pytest_xdepends.shared_fixture
        def server():
            probe.note("life", "up")
            yield asyncio.run(asyncio.sleep(0, "url"))
            probe.note("life", "down")
        @pytest.fixture(scope="session")
        async def client(server):
            yield server, asyncio.get_running_loop()
            await asyncio.sleep(0)
            probe.note("life", "closed")
        @pytest.mark.parametrize("n", "ab")
        async def test_ask(client, n):
            assert client == ("url", asyncio.get_running_loop())
            if probe.worker() != "main": probe.meet(n, "a", "b")
    """)
    run = both.run().expect(passed="ask[a] ask[b]")
    assert [name for name, _ in run.notes("life")] == ["up", *["closed"] * len(workers_of(run)), "down"]


@pytest.mark.parametrize("plugin", ["asyncio", "anyio"])
def test_a_wide_async_fixture_reads_handoff(both, plugin):
    both.plugins += [plugin]
    both.ini(f"{plugin}_mode = auto").write(
        "test_a.py", "def test_a(handoff): handoff['port'] = 80"
    ).tests("""
        pytestmark = depends("test_a.py")
        @pytest.fixture(scope="module")
        def anyio_backend(): return "asyncio"
        @pytest.fixture(scope="module")
        async def client(handoff): yield handoff["port"]
        @pytest.fixture(scope="module")
        async def address(handoff): return handoff["port"]
        async def test_b(client, address): assert client == address == 80
    """)
    both.run().expect(passed="a b")


@pytest.mark.parametrize("plugin", ["asyncio", "anyio"])
def test_an_async_scenario_retries(both, plugin):
    both.plugins += [plugin]
    both.ini(f"{plugin}_mode = auto").tests("""
        @pytest.fixture(scope="module")
        def anyio_backend(): return "asyncio"
        @pytest.fixture(scope="class")
        async def basket(): yield []
        @depends(steps=True, retries=1)
        class TestBuy:
            async def test_a(self, basket): basket.append(1)
            async def test_b(self, basket): assert basket == [1] and not probe.first_time("b")
    """)
    both.run().expect(passed="TestBuy::a TestBuy::b")


def test_the_steps_of_pytest_bdd_are_read(project):
    project.plugins += ["pytest-bdd"]
    project.write(
        "shop.feature",
        """
        Feature: shop
          Scenario: buy
            When I buy a pen
          Scenario Outline: look
            Then I <verb> a pen
            Examples:
              | verb |
              | see  |
              | own  |
          Scenario: idle
            Then nothing happens
    """,
    )
    project.tests("""
        from pytest_bdd import parsers, scenario, then, when
        @pytest.fixture(scope="session")
        def basket(): return []
        @when(parsers.parse("I buy a {thing}"))
        def _(basket, thing): basket.append(thing)
        @then(parsers.re("I (see|own) a pen"))
        def _(basket): assert basket == ["pen"]; probe.meet("look", "idle")
        @then("nothing happens")
        def _(): probe.meet("idle", "look")
        @scenario("shop.feature", "buy")
        def test_buy(): pass
        @depends("test_buy")
        @scenario("shop.feature", "look")
        def test_look(): pass
        @depends("test_buy")
        @scenario("shop.feature", "idle")
        def test_idle(): pass
    """)
    run = project.run("-n3").expect(passed="buy look[see] look[own] idle")
    assert workers_of(run, "look") == workers_of(run, "buy")


def test_a_stage_that_puts_a_flush_first_is_named(project):
    with_django(project).ini(
        "DJANGO_SETTINGS_MODULE = settings\npythonpath = .\nmarkers =\n a\n b\ndepends_stages = a b"
    ).tests("""
        @pytest.mark.a
        @pytest.mark.django_db(transaction=True)
        def test_flush(): pass
        @pytest.mark.b
        def test_read(db): pass
    """).run().has(
        "test_flush flushes the database, and its stage a makes it run before test_x.py::test_read"
    )


@pytest.mark.parametrize("value", ['lfc(dict, lf("ctx"))', '[lf("ctx")]', 'lfc("ctx.get", "k")'])
def test_a_lazy_fixture_inside_a_parameter_ties(project, value):
    project.plugins += ["pytest_lazy_fixtures.plugin"]
    project.tests(f"""
        from pytest_lazy_fixtures import lf, lfc
        @pytest.fixture(scope="session")
        def ctx(): return {{}}
        def test_put(ctx): ctx["k"] = 1
        @depends("test_put")
        @pytest.mark.parametrize("value", [{value}])
        def test_get(value): assert value
    """).run("--depends-plan").has("2 tests tied")


SERVER = """
    import flask, threading, werkzeug.serving
    from django.http import HttpResponse
    from django.urls import path
    app = flask.Flask(__name__)
    @app.get("/<name>")
    def view(name):
        return "", {"Set-Cookie": "user=1"} if name == "login" else {}
    def django_view(request, name):
        response = HttpResponse()
        if name == "login": response.set_cookie("user", "1")
        return response
    urlpatterns = [path("<name>", django_view)]
    def serve():
        server = werkzeug.serving.make_server("127.0.0.1", 0, app, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.port}"
"""
CLIENTS = {
    "requests": "requests.Session(), web.serve()",
    "httpx": "httpx.Client(), web.serve()",
    "flask": "web.app.test_client(), ''",
    "django": "django.test.Client(), ''",
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("page", ["login", "home"])
def test_a_client_keeps_the_dependents_only_if_it_has_got_a_cookie(project, client, page):
    with_django(project).write("settings.py", SETTINGS + '    ROOT_URLCONF, SECRET_KEY = "web", "x"\n')
    project.write("web.py", SERVER).tests(f"""
        import django.test, httpx, requests, web
        @pytest.fixture(scope="session")
        def site(): return {CLIENTS[client]}
        def test_first(site): assert site[0].get(site[1] + "/{page}").status_code == 200
        @depends("test_first")
        @pytest.mark.parametrize("n", "xy")
        def test_next(site, n): {"pass" if page == "login" else "probe.meet(n, 'x', 'y')"}
    """)
    run = project.run("-n2", env={"NO_PROXY": "127.0.0.1"}).expect(passed="first next[x] next[y]")
    assert len(workers_of(run)) == (1 if page == "login" else 2)
