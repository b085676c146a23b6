"""Settings as people type them."""

import pytest

from pytest_xdepends.plugin import BUILT_IN

TOML = """
markers = ["smoke"]
depends_stages = [" smoke ", "", "end to end"]
depends_rules = ["test_x.py::test_c   depends  on test_x.py::test_b"]
depends_locks = ["browser = 3"]
depends_schedule = "batches"
"""
INI = """[pytest]
markers = smoke
depends_stages =

    smoke,
    # the slow ones
    ./end to end/  # last
depends_rules =
    test_x.py::test_c depends on test_x.py::test_b

depends_locks = browser=3 db = 2
depends_schedule = Batches
"""
FILES = {
    "ini": ("pytest.ini", INI),
    "windows": ("pytest.ini", INI.replace("\n", "\r\n").replace("./", ".\\")),
    "tox": ("tox.ini", INI),
    "toml in ini": ("pytest.ini", "[pytest]" + TOML.replace('["smoke"]', "smoke")),
    "ini_options": ("pyproject.toml", "[tool.pytest.ini_options]" + TOML),
    "native": ("pyproject.toml", "[tool.pytest]" + TOML),
}


@pytest.mark.parametrize("form", FILES)
def test_settings_read_the_same_from_every_file(project, form):
    if form == "native" and pytest.version_tuple < (9,):
        pytest.skip("native TOML came with pytest 9")
    (project.root / "pytest.ini").unlink()
    project.write(*FILES[form]).write("end to end/test_e.py", "def test_e(): pass")
    project.tests("def test_c(): pass\n@pytest.mark.smoke\ndef test_a(): pass\ndef test_b(): pass")
    project.write(
        "conftest.py",
        """
        from pytest_xdepends.settings import Settings
        def pytest_configure(config): probe.note("slots", Settings(config).slots["browser"])
    """,
    )
    run = project.run().expect(passed="a b c e").in_order("a", "c").in_order("b", "e").in_order("b", "c")
    assert run.notes("slots") == [(3, "main")]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("depends_rules = a needs b", "'a needs b'"),
        ("depends_locks = browser=0", "'browser=0'"),
        ("depends_locks = browser", "'browser'"),
        ("depends_locks = a=2, a=3", "'a=3'"),
        ("depends_schedule = fast", "'fast'"),
        ("depends_only_selected = perhaps", "'perhaps'"),
        ("depends_shard = 3/2", "'3/2'"),
        ("depends_live = true", "--depends-html"),
        ("depends_graph = graph.png", "graph.png"),
    ],
)
def test_a_bad_setting_is_named(project, setting, named):
    project.tests("def test_a(): pass").ini(setting).run().usage_error(named)


def test_an_unknown_stage_is_a_usage_error(both):
    both.tests("def test_a(): pass").ini("depends_stages = smoek").run().usage_error(
        "depends_stages", "'smoek'"
    )


@pytest.mark.parametrize(
    "stages", ['["lint", unit]', '["lint", "unit"] # cheap first', "[\n  lint, # first\n  'unit',\n  ]"]
)
def test_a_list_in_brackets_in_an_ini_file(project, stages):
    project.ini(f"markers =\n  lint\n  unit\ndepends_stages = {stages}")
    project.tests("@pytest.mark.lint\ndef test_style(): assert 0\n@pytest.mark.unit\ndef test_logic(): pass")
    project.run().expect(1, failed="style", skipped="logic")


BUILT_IN_OFF = [f"-pno:xdepends-{name}" for name in BUILT_IN]


def test_the_core_runs_with_all_built_in_plugins_switched_off(both):
    both.cold().copy_shop()
    both.write(
        "conftest.py",
        """
        import sys
        def pytest_sessionfinish():
            assert not [name for name in sys.modules if name.startswith("pytest_xdepends.ext")]
    """,
    )
    run = both.run(*BUILT_IN_OFF)
    assert (run.code, set(run.outcomes.values())) == (0, {"passed"}), run.output


def test_the_core_alone_blocks_dependents_and_refuses_cycles(both):
    both.tests("@depends('test_a')\ndef test_b(): pass\ndef test_a(): assert 0")
    both.run(*BUILT_IN_OFF).expect(1, failed="a", skipped="b")
    both.tests("@depends('test_b')\ndef test_a(): pass\n@depends('test_a')\ndef test_b(): pass")
    both.run(*BUILT_IN_OFF).expect(2).has("dependency cycle")
