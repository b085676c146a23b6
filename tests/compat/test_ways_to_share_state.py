"""Ways to share state that public suites have, each with a prerequisite and several dependents."""

import pytest

APPLICATION = """
    class Ledger:
        def __init__(self, *args): self.rows = 0
        def book(self): self.rows += 1
"""
FIXTURES = """
    import uuid
    from shop.ledger import Ledger
    @pytest.fixture(scope="session")
    def bag(): return {}
    @pytest.fixture(scope="session")
    def ledger(): return Ledger()
    @pytest.fixture(scope="module")
    def own_ledger(): return Ledger()
    @pytest.fixture(params=["bag"])
    def any_bag(request): return request.getfixturevalue(request.param)
    @pytest.fixture(scope="session")
    def user():
        name = uuid.uuid4().hex
        yield f"user-{name}"
    @pytest.fixture(scope="session")
    def out(tmp_path_factory): return tmp_path_factory.mktemp("out")
    @pytest.fixture(scope="session")
    def store(tmp_path_factory):
        folder = tmp_path_factory.mktemp("store")
        return Ledger(folder)
    @pytest.fixture(scope="session")
    def client(user): return Ledger(user, uuid.uuid4())
"""
BY_NAME = "pytestmark = pytest.mark.parametrize('name', ['{}'])"
# The top of the file, the arguments of each test, what the prerequisite does, and what the others assert.
HABITS = {
    "clock": (
        "import time\nstamp = str(time.time_ns())\nemail = stamp + '@example.com'",
        "",
        "probe.signal(email)",
        "probe.signalled(f'{stamp}@example.com')",
    ),
    "imported": ("from data import NAME", "", "probe.signal(NAME)", "probe.signalled(NAME)"),
    "in_class": ("import data", "", "probe.signal(data.User.nick)", "probe.signalled(data.User().nick)"),
    "in_fixture": ("", "user", "probe.signal(user)", "probe.signalled(user)"),
    "folder": ("import shutil", "out", "shutil.copy(__file__, out)", "os.listdir(out)"),
    "in_folder": ("", "store", "store.book()", "store.rows"),
    "kept_path": ("from data import User", "tmp_path", "User.home = tmp_path", "User.home.exists()"),
    "by_parameter": (
        BY_NAME.format("bag"),
        "request, name",
        "request.getfixturevalue(name)['a'] = 1",
        "request.getfixturevalue(name)['a']",
    ),
    "by_fixture": ("", "any_bag", "any_bag['b'] = 1", "any_bag['b']"),
    "stateful": (
        BY_NAME.format("ledger"),
        "request, name",
        "request.getfixturevalue(name).book()",
        "request.getfixturevalue(name).rows",
    ),
    "late_module": (
        "",
        "request",
        "request.getfixturevalue('own_ledger').book()",
        "request.getfixturevalue('own_ledger').rows",
    ),
    "lazy": (
        "from pytest_lazy_fixtures import lf\npytestmark = pytest.mark.parametrize('one', [lf('bag')])",
        "one",
        "one['c'] = 1",
        "one['c']",
    ),
}


@pytest.fixture
def shop(project):
    project.ini("pythonpath = .\ndepends_stateful_fixtures = ledger").write("shop/ledger.py", APPLICATION)
    return project.write("conftest.py", FIXTURES)


def test_dependents_get_what_their_prerequisite_had(shop):
    shop.plugins += ["pytest_lazy_fixtures.plugin"]
    shop.write(
        "data.py",
        "import random, uuid\nNAME = uuid.uuid4().hex\nclass User:\n    nick = str(random.random())",
    )
    for name, (top, arguments, action, check) in HABITS.items():
        dependents = (
            f"@depends('test_{name}')\ndef test_{name}_{n}({arguments}): assert {check}" for n in "abc"
        )
        shop.write(
            f"test_{name}.py", "\n".join([top, f"def test_{name}({arguments}): {action}", *dependents])
        )
    shop.run("--depends-plan").has(
        "variable stamp, which differs in each process at test_clock.py:4",
        "fixture user (session scope), which differs in each process at conftest.py:",
    )
    run = shop.run("-n3").has(f"{4 * len(HABITS)} passed")
    for name in HABITS:
        assert len({worker for test, worker in run.worker.items() if test.startswith(name)}) == 1, name


def test_what_chance_has_only_touched_ties_nothing(shop):
    shop.tests("""
        import datetime, random
        dice, NOON = random.Random(), datetime.time(12)
        def test_first(client): assert dice.random() < NOON.hour
        @depends("test_first")
        @pytest.mark.parametrize("n", "ab")
        def test_next(client, n):
            assert dice.random() < NOON.hour
            probe.meet(n, "a", "b")
    """)
    shop.run("-n2").has("3 passed")
