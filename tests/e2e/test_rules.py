"""Rules in the configuration and in a rules file."""

import pytest

RULES = """\
# Found by hand; café
test_x.py::test_b runs after test_x.py::test_c  # a comment
test_x.py::test_a runs alone

"test_x.py::test_b"\tlocks  db
test_x.py::test_c Shares a worker with test_x.py::test_a
test_x.py::test_c depends on test_x.py::test_n[a locks #1]
"""


RULED = (
    "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass\n"
    "@pytest.mark.parametrize('n', ['a locks #1'])\ndef test_n(n): pass"
)


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_every_form_of_rule_however_the_file_was_saved(project, encoding, ending):
    (project.root / "our.rules").write_bytes(RULES.replace("\n", ending).encode(encoding))
    project.ini("depends_rules_file = our.rules").tests(RULED).run("--depends-plan").expect().has(
        "test_a  [tie 1]  [alone]",
        "test_b  [lock db]  runs after test_x.py::test_c",
        "test_c  [tie 1]  waits for test_x.py::test_n[a locks #1]",
        "at our.rules:6",
    )


def test_a_bad_rule_and_a_missing_file(both):
    both.tests(RULED).write("xdepends.rules", "# fine\ntest_x.py runs quickly")
    both.run().usage_error(
        "xdepends.rules:2", "'test_x.py runs quickly'", "'A runs in order'", "'A locks NAME'"
    )
    both.run("--depends-rules-file=absent.rules").usage_error("absent.rules")
    both.run("--depends-rules-file=none").has("4 passed")


@pytest.mark.parametrize("left", ["test_x.py::test_chekout", "test_z.py"])
def test_a_typo_on_the_left_of_a_rule_stops_only_the_runs_that_it_touches(project, left):
    project.ini(f"depends_rules = {left} depends on test_x.py::test_cart").write(
        "test_y.py", "def test_round(): pass"
    )
    project.tests("def test_cart(): pass\ndef test_checkout(): pass")
    project.run("-kround").expect(passed="round").has("matches no test")
    project.run("test_y.py").expect(passed="round")
    project.run().expect(2).has("pytest.ini:2", "matches no test")


def test_a_folder_depends_on_a_test_inside_it(both):
    both.ini("depends_rules = api depends on api/test_db.py::test_migrate")
    both.write("api/test_a.py", "def test_a(): pass").write("api/test_db.py", "def test_migrate(): assert 0")
    both.run("api/test_a.py").expect(1, failed="migrate", skipped="a")
    both.ini("depends_rules = apl depends on api").run().expect(2).has(
        "'apl depends on api': 'apl' matches no test"
    )


def test_the_narrowest_word_on_order_counts(project):
    two = "def test_a({0}): pass\ndef test_b({0}): pass\n"
    in_class = "class TestC:\n" + "".join(f"  {line}\n" for line in two.format("self").splitlines())
    project.write("free/test_1.py", two.format("")).write("free/test_2.py", two.format(""))
    project.write("test_3.py", two.format("") + "@depends(in_order=False)\n" + in_class)
    project.write("test_4.py", two.format("") + "@depends(isolated=True)\ndef test_c(): pass")
    project.write("xdepends.rules", "free/test_2.py runs in order\nfree runs in any order\n. runs in order")
    project.run("--depends-save=r.json")
    record = project.json("r.json")
    tied = [[record["tests"][test]["id"] for test in tie["tests"]] for tie in record["ties"] if tie["kind"]]
    files = ["free/test_2.py", "test_3.py", "test_4.py"]
    assert tied == [[f"{file}::test_a", f"{file}::test_b"] for file in files]
    project.run("free/test_1.py", "--depends-plan").lacks("tied")
