"""Random suites whose tests really use what their prerequisites have made, run again after a change.

Every object carries the version of the code and the option that it was made under. So anything stale that a
later run trusts gives another outcome than a fresh run has.
"""

import random
import shutil

import pytest
from lib.probe import wait_until

SEEDS = 3
RETRY = ["--depends-retry=r.json", "--depends-save=r.json"]
WAYS = {
    "retry": RETRY,
    "resume": ["--depends-resume=records"],
    "keep": ["--depends-keep"],
    "lf": ["--lf"],
    "sw": ["--sw"],
}
CONFTEST = """
    import pytest_xdepends
    def pytest_addoption(parser): parser.addoption("--env", default="a")
    def store(tmp_path_factory, pytestconfig):
        import app
        return [str(tmp_path_factory.mktemp("store")), app.VERSION, pytestconfig.getoption("env")]
    kept = pytest_xdepends.shared_fixture(name="kept", keep=True)(store)
    unkept = pytest_xdepends.shared_fixture(name="unkept")(store)
    @pytest.fixture
    def outside(pytestconfig):
        import app
        os.makedirs(folder := "outside-" + pytestconfig.getoption("env"), exist_ok=True)
        return [folder, app.VERSION, pytestconfig.getoption("env")]
"""
HELPER = """
    import app
    def make(name, store, handoff, config, *needs):
        if os.environ.get("HANG") == name: probe.meet("hanging", "never")
        assert store[1:] == [app.VERSION, config.getoption("env")], "a stale service"
        for other, is_same_store in needs:
            path, *made_under = handoff[other]
            assert made_under == store[1:], "a stale value"
            assert not is_same_store or os.listdir(store[0]).count(os.path.basename(path)), "a lost object"
        path = f"{store[0]}/{name}-{os.urandom(4).hex()}"
        handoff[name] = [path, *store[1:]]
        open(path, "w").close()
        assert name not in app.BROKEN + os.environ.get("DOWN", "").split()
    def drop(name, store, handoff):
        assert f"drop_{name}" not in app.BROKEN + os.environ.get("DOWN", "").split()
        os.unlink(f"{store[0]}/{os.path.basename(handoff[name][0])}")
"""


def write_suite(project, rng):
    """Returns the names of the tests and those of the cleanups."""
    stores, cleanups, text = {}, [], "import helper\nmemory = set()\n"
    for number in range(size := rng.randint(6, 10)):
        name, store = f"t{number}", rng.choice(["kept", "kept", "unkept", "outside"])
        on = rng.sample(sorted(stores), min(len(stores), rng.choice([0, 1, 1, 2])))
        needs = "".join(f", ({other!r}, {stores[other] == store})" for other in on)
        extra = rng.choice(["", "", "", ", lock='a'", ", retries=1"])
        remembers = f"; assert {on[0]!r} in memory" if on and rng.random() < 0.15 else ""
        text += f"@pytest.mark.s{2 * number // size}\n@depends(on={[f'test_{one}' for one in on]}{extra})\n"
        text += f"def test_{name}({store}, handoff, pytestconfig): "
        text += f"helper.make({name!r}, {store}, handoff, pytestconfig{needs}){remembers}\n"
        if remembers:
            text = text.replace(f": helper.make({on[0]!r}", f": memory.add({on[0]!r}); helper.make({on[0]!r}")
        stores[name] = store
        if rng.random() < 0.35:
            cleanups.append(f"drop_{name}")
            text += f"@depends(cleans_up='test_{name}')\n"
            text += f"def test_drop_{name}({store}, handoff): helper.drop({name!r}, {store}, handoff)\n"
    project.ini("addopts = --tb=line\nmarkers =\n  s0\n  s1\ndepends_stages = s0 s1")
    project.write("conftest.py", CONFTEST).write("helper.py", HELPER).tests(text)
    project.write("app.py", "VERSION = 0\nBROKEN = []")
    return list(stores), cleanups


@pytest.mark.parametrize("way", WAYS)
def test_a_later_run_has_the_outcomes_of_a_fresh_one(project, seed, way):
    rng = random.Random(f"{way}{seed}")
    names, cleanups = write_suite(project, rng)
    if rng.random() < 0.5 and shutil.which("git"):
        project.commit()
    option = "--env=a"
    try:
        for step in range(4):
            selection = []
            if way in ("resume", "keep"):
                selection = [f"test_x.py::test_{name}" for name in sorted(rng.sample(names, 2))]
            own = [*WAYS[way]]
            if way == "resume":
                own = [*own[: step > 0], f"--depends-save=records/{step}.json"]
            if way != "sw":
                own += rng.choice([[], ["-n2"]])

            change = rng.choice(["edit", "option", "kill", "outage", "outage", "none"])
            env = {}
            if change == "edit":
                broken = rng.sample(names + cleanups, rng.randint(0, 1))
                project.write("app.py", f"VERSION = {step + 1}\nBROKEN = {broken}")
            elif change == "option" and way == "keep":
                option = f"--env=e{step}"
            elif change == "outage":
                env = {"DOWN": rng.choice(names + cleanups * 2)}
            elif change == "kill":
                kill(project, [*own, "-n0", option, *selection], rng.choice(names))
            run = project.run(*own, option, *selection, env=env)
            fresh = project.run("-o", "cache_dir=.fresh", option, *selection, env=env)
            compare(way, run, fresh, is_outage=bool(env))
    finally:
        if way == "keep":
            project.write("app.py", "VERSION = 9\nBROKEN = []")
            for number in ("a", "e0", "e1", "e2", "e3"):
                last = project.run("--depends-cleanup", f"--env={number}")
            last.lacks("are pending", "are up")


def kill(project, arguments, name):
    process = project.start(*arguments, env={"HANG": name})
    wait_until(lambda: process.poll() is not None or (project.probe / "signal-hanging").exists(), "a hang")
    process.kill()
    project.finish(process)


def compare(way, run, fresh, *, is_outage):
    """An outage is no change that a run can see, so a test that has passed before need not notice it."""
    run.lacks("a stale service", "a stale value", "a lost object")
    if fresh.code == 0 and way != "resume":  # where a failure in a record stands until it is selected
        assert run.code == 0, (run, fresh)
    failed = {name for name, outcome in fresh.outcomes.items() if outcome == "failed"}
    assert all(run.outcomes[name] != "passed" for name in failed & run.outcomes.keys()), (run, fresh)
    # `--lf` and `--sw` are meant to leave out what an edit may have broken, and `--depends-keep` cleanups.
    failed -= {name for name in failed if name.startswith("drop_") and way in ("keep", "resume")}
    if failed and way not in ("lf", "sw") and not is_outage:
        assert run.code != 0, (run, fresh)
