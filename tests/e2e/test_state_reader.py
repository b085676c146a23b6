"""Which state the reader sees. One suite holds every sample, each in a file of its own."""

import re
import textwrap

import pytest

from support import Project

CONFTEST = """
    import helpers, queue, types, app.client
    @pytest.fixture(scope="session")
    def bag(): return {}
    @pytest.fixture(scope="package")
    def rows(): yield []
    @pytest.fixture(scope="session")
    def context(): return types.SimpleNamespace(items=[])
    @pytest.fixture(scope="session")
    def api():
        with helpers.Api("url") as api: yield api
    @pytest.fixture(scope="session")
    def client(): return app.client.Client()
    @pytest.fixture(scope="session")
    def config(): return {"url": "x", "headers": {"a": "b"}}
    @pytest.fixture(scope="session")
    def inbox(): return queue.Queue()
    @pytest.fixture(scope="session")
    def folder(tmp_path_factory): return tmp_path_factory.mktemp("data")
    @pytest.fixture(scope="session")
    def tickets():
        made = []
        def ticket(new=None):
            if new: made.append(new)
            return len(made)
        return ticket
    @pytest.fixture
    def logged_in(bag): bag["token"] = 1
    @pytest.fixture
    def token(bag): return bag["token"]
    @pytest.fixture
    def page(bag): return helpers.Page(bag)
    @pytest.fixture
    def fresh(): return {}
    @pytest.fixture
    def remember(bag): return lambda value: bag.update(last=value)
"""
HELPERS = """
    import dataclasses, functools
    value = None
    cache = {}
    @dataclasses.dataclass
    class Settings:
        user: str = ""
    settings = Settings()
    class Base:
        def store(self, token): self._token = token
    class Api(Base):
        def __init__(self, url): self.url, self.headers = url, {}
        def __enter__(self): return self
        def __exit__(self, *error): pass
        def login(self): super().store("t")
        def authorize(self): self.headers["key"] = 1
        def get(self, path):
            query = {"url": self.url}
            query["path"] = path
            return query
        def update(self, path): return self.get(path)
        @property
        def token(self): return self._token
    class Page:
        def __init__(self, state): self.state, self.visits = state, []
        def save(self): self.state["page"] = 1
        def visit(self): self.visits.append(1)
    def put(new):
        global value
        value = new
    def get(): return value
    def ping(where, n): pong(where, n - 1) if n else where.append(1)
    def pong(where, n): ping(where, n)
    def logged(function):
        def wrapper(*args, **kwargs): return function(*args, **kwargs)
        return wrapper
    @logged
    def wrapped_put(key): cache[key] = 1
    def deep0(where): where["deep"] = 1
""" + "".join(f"    def deep{n}(where): deep{n - 1}(where)\n" for n in range(1, 400))
APPLICATION = """
    _cache = {}
    mode = None
    def lookup(key): return _cache.setdefault(key, os.environ.get("MODE"))
    class Client:
        def get(self, path):
            self.last = path
            return {}
        put = post = get
"""
# The fixtures, what the prerequisite does, what the dependent does, and anything before the two.
SEEN = {
    "cached": (
        "",
        "state()['k'] = 1",
        "state()['k']",
        "import functools\n@functools.cache\ndef state(): return {}",
    ),
    "item": ("bag", "bag['k'] = 1", "assert bag['k']"),
    "whole": ("bag", "bag['k'] = 1", "assert bag"),
    "update": ("bag", "bag.update(k=1)", "bag.get('k')"),
    "nested": ("config", "config['headers']['k'] = 1", "print(config['headers'])"),
    "alias": ("config", "headers = config['headers']; headers.pop('a')", "print(config)"),
    "package": ("rows", "rows += [1]", "assert rows[0]"),
    "attribute": ("context", "context.user = 1", "assert context.user"),
    "inner_list": ("context", "context.items.append(1)", "print(context)"),
    "own_method": ("api", "api.login()", "assert api.token"),
    "own_field": ("api", "api.authorize()", "print(api.headers)"),
    "foreign_object": ("client", "client.headers['k'] = 1", "client.get('/')"),
    "queue": ("inbox", "inbox.put(1)", "inbox.get()"),
    "factory": ("tickets", "tickets(1)", "assert tickets()"),
    "through_fixtures": (
        "request",
        "request.getfixturevalue('logged_in')",
        "request.getfixturevalue('token')",
    ),
    "lambda_fixture": ("remember, bag", "remember(1)", "bag['last']"),
    "page_object": ("page, bag", "page.save()", "bag['page']"),
    "namespace": ("", "pytest.token = 1", "assert pytest.token"),
    "getattr": ("", "setattr(pytest, 'token', 1)", "assert getattr(pytest, 'token', None)"),
    "config": ("request, pytestconfig", "request.config.token = 1", "assert pytestconfig.token"),
    "stash": (
        "request",
        "request.config.stash[KEY] = 1",
        "request.config.stash[KEY]",
        "KEY = pytest.StashKey()",
    ),
    "session": ("request", "request.session.token = 1", "request.node.session.token"),
    "module": ("", "helpers.value = 1", "from helpers import value; assert value"),
    "application_module": ("", "app.client.mode = 1", "app.client.lookup(1)"),
    "unimported": ("", "import late; late.x = 1", "import late; late.x"),
    "object": ("", "helpers.settings.user = 'a'", "assert settings.user", "from helpers import settings"),
    "capitals": ("", "DATA['b'] = 2", "assert DATA['b']", "DATA = {'a': 1}"),
    "globals": ("", "globals()['x'] = 2", "assert x"),
    "environ": ("", "os.environ['K'] = '1'", "os.getenv('K')"),
    "environ_application": ("", "os.environ.update(MODE='1')", "app.client.lookup(1)"),
    "basetemp": (
        "tmp_path_factory",
        "(tmp_path_factory.getbasetemp() / 'k').touch()",
        "tmp_path_factory.getbasetemp().iterdir()",
    ),
    "temp_parent": ("tmp_path", "open(tmp_path.parent / 'k', 'w')", "(tmp_path.parent / 'k').read_text()"),
    "session_folder": ("folder", "(folder / 'k').write_text('')", "open(folder / 'k')"),
    "helper": ("", "helpers.put(1)", "assert helpers.get()"),
    "recursion": ("rows", "helpers.ping(rows, 3)", "assert rows"),
    "deep": ("bag", "helpers.deep399(bag)", "bag['deep']"),
    "decorated_helper": ("", "helpers.wrapped_put('k')", "helpers.cache['k']"),
    "thread": (
        "",
        "threading.Thread(target=lambda: helpers.put(1)).start()",
        "helpers.get()",
        "import threading",
    ),
    "counter": ("", "next(IDS)", "assert next(IDS)", "import itertools; IDS = itertools.count()"),
    "other_class": ("", "Box.token = 1", "assert Box().token", "class Box: token = None"),
    "function_attribute": ("", "test_a.result = 1", "assert test_a.result"),
    "self_list": ("self", "self.seen.append(1)", "assert self.seen"),
    "type_self": ("self", "type(self).token = 1", "assert self.token"),
    "dunder_class": ("self", "self.__class__.token = 1", "assert TestC.token"),
    "class_name": ("self", "TestC.count += 1", "assert type(self).count"),
    "setattr_class": ("self", "setattr(TestC, 'token', 1)", "assert self.token"),
    "classmethod": ("self", "self.keep(1)", "assert self.token"),
    "request_cls": ("self, request", "request.cls.token = 1", "assert self.token"),
}
UNSEEN = {
    "readers": (
        "api, client, config",
        "client.put('/a'); api.update('/b')",
        "data = client.get(config['url']); data['k'] = api.get('/')",
    ),
    "copies": (
        "config",
        "own = dict(config); own['k'] = [config['headers']]; own['k'].append(1)",
        "print(config)",
    ),
    "other_key": ("bag", "bag['a'] = 1", "bag.get('b')"),
    "other_variable": ("", "os.environ['A'] = '1'", "os.environ['B']"),
    "read_then_written": ("bag", "bag.get('k')", "bag['k'] = 1"),
    "never_read": ("rows", "rows.append(1)", "rows.append(2)"),
    "monkeypatch": (
        "monkeypatch",
        "monkeypatch.setenv('K', '1'); monkeypatch.setattr(helpers, 'value', 1)",
        "os.environ['K'], helpers.value",
    ),
    "function_scope": ("fresh, page", "fresh['k'] = 1; page.visit()", "fresh['k'], page.visits"),
    "application_cache": ("", "app.client.lookup(1)", "app.client.lookup(1)"),
    "constant": ("", "print(DATA)", "assert DATA['a']", "DATA = {'a': 1}"),
    "pytest_itself": ("", "pytest.other = 1", "pytest.approx(1)"),
    "own_temp": ("tmp_path", "(tmp_path / 'k').touch()", "(tmp_path / 'k').exists()"),
    "project_folder": (
        "pytestconfig, request",
        "(pytestconfig.rootpath / 'k').touch(); request.config.cache.set('k', 1)",
        "(pytestconfig.rootpath / 'k').exists(), request.config.cache.get('k', 0)",
    ),
    "handoff": ("handoff", "handoff['k'] = 1", "handoff['k']"),
    "instance": ("self", "self.token = 1", "assert self.token"),
    "reset": (
        "",
        "os.environ['R']",
        "os.environ['R']",
        "@pytest.fixture(autouse=True)\ndef env():\n os.environ['R'] = '1'\n yield\n del os.environ['R']",
    ),
}
CLASS = (
    "class TestC:\n    seen, count = [], 0\n    @classmethod\n    def keep(cls, token): cls.token = token\n"
)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("seen")).ini("pythonpath = . tests")
    project.write("tests/conftest.py", CONFTEST).write("tests/helpers.py", HELPERS).write(
        "app/client.py", APPLICATION
    )
    for name, (fixtures, write, read, *head) in {**SEEN, **UNSEEN}.items():
        tests = f"def test_a({fixtures}): {write}\n@depends('test_a')\ndef test_b({fixtures}): {read}\n"
        tests = CLASS + textwrap.indent(tests, "    ") if "self" in fixtures else tests
        project.write(f"tests/test_{name}.py", "\n".join(["import helpers, app.client", *head, tests]))
    ties = re.findall(
        r"^tie \d+: .*? by (.*) \(.*\)\n  tests/test_(\w+)",
        project.run("--depends-plan").expect().output,
        re.MULTILINE,
    )
    return {name: reason for reason, name in ties}


def test_what_is_seen(tied):
    assert sorted(tied) == sorted(SEEN)


def test_a_reason_has_the_place_of_the_write(tied):
    assert tied["item"] == "fixture bag (session scope) at tests/test_item.py:4"
    assert tied["helper"] == "module variable value at tests/helpers.py:31"
    assert tied["type_self"] == "class attribute TestC.token at tests/test_type_self.py:8"


def test_state_of_every_common_kind_reaches_the_dependents(project):
    project.write("store.py", "token = None").tests("""
        import store
        from hypothesis import given, settings, strategies
        drawn = []
        @pytest.fixture(scope="session")
        def bag(): return {}
        class Box: token = None
        def test_login(bag, tmp_path_factory):
            pytest.token = store.token = bag["token"] = Box.token = 1
            (tmp_path_factory.getbasetemp() / "token").touch()
        @settings(max_examples=1, database=None, deadline=None)
        @given(strategies.just(1))
        def test_draw(n): drawn.append(n)
        @depends(on="test_login")
        @pytest.mark.parametrize("n", range(3))
        class TestUse:
            def test_namespace(self, n): assert pytest.token
            def test_module(self, n): assert store.token
            def test_fixture(self, n, bag): assert bag
            def test_class(self, n): assert Box.token
            def test_file(self, n, tmp_path_factory):
                assert (tmp_path_factory.getbasetemp() / "token").exists()
        @depends("test_draw")
        @settings(max_examples=1, database=None, deadline=None)
        @given(strategies.just(1))
        def test_drawn(n): assert drawn
    """)
    project.run("--depends-plan").has("tie 1: 16 tests", "tie 2: 2 tests")
    project.run("-n3").has("18 passed")
    project.run("--depends-plan", "--depends-same-worker=never").lacks("tie 1")


def test_readers_of_a_session_client_spread(project):
    project.tests("""
        class Client:
            def __init__(self): self.url = "x"
            def get(self, path): return self.url + path
        @pytest.fixture(scope="session")
        def client(): return Client()
        def test_up(client): client.get("/")
        @depends("test_up")
        @pytest.mark.parametrize("n", "xyz")
        def test_read(client, n): probe.meet(client.get(n)[-1], "x", "y", "z")
    """)
    project.run("-n3").has("4 passed")


def test_state_that_cannot_be_seen(project):
    project.ini("depends_stateful_fixtures = driver db").tests("""
        @pytest.fixture(scope="session")
        def driver(): return object()
        def test_open(driver): pass
        @depends("test_open")
        @pytest.mark.parametrize("n", "xy")
        def test_click(driver, n): pass
        def test_loose(driver): pass
        @depends(same_worker=True)
        class TestTogether:
            def test_a(self): pass
            def test_b(self): pass
    """)
    project.run("--depends-plan").lacks("warning", "tie 3").has(
        "tie 1: 4 tests tied to one worker by stateful fixture driver (session scope) at test_x.py:3",
        "tie 2: 2 tests tied to one worker by same_worker=True at test_x.py:1",
    )
    run = project.run("-n3").has("6 passed")
    for tie in ("open click[x] click[y] loose", "TestTogether::a TestTogether::b"):
        assert len({run.worker[name] for name in tie.split()}) == 1


def test_a_link_of_a_plain_chain_stays_on_its_worker_without_a_tie(project):
    links = "".join(
        f"@depends('test_{n - 1}', per='chain')\n" * bool(n) + f"def test_{n}(chain, db): pass\n"
        for n in range(6)
    )
    project.tests(
        "pytestmark = pytest.mark.parametrize('chain', 'abcde')\n@pytest.fixture(scope='session')\n"
        f"def db(): pass\n{links}"
    )
    project.run("--depends-plan").lacks("tie 1")
    run = project.run("-n3").has("30 passed")
    assert len({(name[-2], worker) for name, worker in run.worker.items()}) == 5


@pytest.mark.parametrize(
    "marker", ["depends(on='test_create')", "pytest.mark.dependency(depends=['test_create'])"]
)
def test_an_unmarked_test_between_tied_ones_keeps_its_place(both, marker):
    both.tests(f"""
        user = {{}}
        def test_create(): user["name"] = "a"
        def test_rename(): user["name"] = "b"
        @{marker}
        def test_delete(): assert user["name"] == "b"
    """)
    both.run().expect(passed="create rename delete").in_order("create", "rename", "delete")


@pytest.mark.parametrize("workers", ["-n1", "-n2"])
def test_durations_do_not_reorder_the_users_of_a_fixture(project, workers):
    project.tests("""
        @pytest.fixture(scope="module")
        def log(): return []
        @pytest.fixture(scope="class")
        def opaque(): pass
        def test_write(log): log.append(1)
        def test_read(log): assert log
        @pytest.mark.parametrize("n", range(6))
        class TestC:
            def test_n(self, opaque, n): pass
        @depends(lock="any")
        def test_marked(): pass
    """)
    project.remember({"read": 9, "write": 0.1, **{f"TestC::test_n[{n}]": 1 + n for n in range(6)}})
    run = project.run(workers).has("9 passed")
    for worker in set(run.worker.values()):
        own = [name for name in run.order if name.startswith("TestC") and run.worker[name] == worker]
        assert own == sorted(own)
