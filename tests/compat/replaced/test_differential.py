"""Random suites give the same outcomes under the old plugin, serially, and under ours with `-n 3`.

The suites avoid the deliberate differences that docs/migrating.md lists.
"""

import random
from typing import NamedTuple

SEEDS = 5
BODIES = ["pass"] * 10 + ["assert 0", "pytest.skip()", "pytest.xfail()"]
FILES = ["pkg/test_a.py", "pkg/test_b.py", "test_c.py"]


class Case(NamedTuple):
    file: str
    cls: str
    name: str
    custom: str
    cases: list

    @property
    def local(self):
        return f"{self.cls}::{self.name}" if self.cls else self.name


def random_tests(rng):
    """In collection order."""
    places = [(file, cls) for file in FILES for cls in ("", "TestA", "TestB")]
    chosen = sorted(rng.choices(range(len(places)), k=40))
    return [
        Case(
            *places[place],
            f"test_{number}",
            f"name{number}" * (rng.random() < 0.3),
            rng.choice([[], [], [1, 2]]),
        )
        for number, place in enumerate(chosen)
    ]


def write(project, rng, marks):
    project.write("pkg/__init__.py", "")
    for file in FILES:
        lines, cls = [], ""
        for test, mark in marks:
            if test.file == file:
                lines += [f"class {test.cls}:"] * (test.cls != cls)
                cls = test.cls
                arguments = ", ".join(["self"] * bool(cls) + ["n"] * bool(test.cases))
                body = rng.choice(BODIES + ["assert n == 1"] * len(test.cases))
                own = [f"@pytest.mark.parametrize('n', {test.cases})"] * bool(test.cases)
                own += [f"@pytest.mark.{mark}", f"def {test.name}({arguments}): {body}"]
                lines += ["    " * bool(cls) + line for line in own]
        project.write(file, "\n".join(lines))


def compare(project, old_plugin, old_args, new_args):
    project.plugins = [old_plugin]
    old = project.run(*old_args)
    project.plugins = ["xdist", "xdepends"]
    new = project.run("-n3", *new_args)
    assert len(old.outcomes) >= 40, old
    assert (new.outcomes, new.code) == (old.outcomes, old.code), (old, new)
    return old, new


def test_pytest_depends(project, seed):
    rng = random.Random(seed)
    tests = random_tests(rng)
    # Files and classes are referred to whole, so the order of dependence goes by class too.
    files = rng.sample(FILES, len(FILES))
    ranked = sorted(tests, key=lambda test: (files.index(test.file), test.cls, rng.random()))
    marks = []
    for test in tests:
        references = ["unknown"] * (rng.random() < 0.05)
        earlier = ranked[: ranked.index(test)]
        for other in rng.sample(earlier, min(len(earlier), rng.choice([0, 1, 1, 2]))):
            forms = [f"{other.file}::{other.local}"] + [other.name] * (other[:2] == test[:2])
            forms += [other.local] * (other.file == test.file and bool(other.cls))
            forms += [f"{form}[1]" for form in forms if other.cases] + [other.custom] * bool(other.custom)
            forms += [other.file] * (other.file != test.file and rng.random() < 0.2)
            forms += [f"{other.file}::{other.cls}"] * (bool(other.cls) and other[:2] != test[:2])
            references.append(rng.choice(forms))
        marks.append((test, f"depends(on={references}" + f", name='{test.custom}'" * bool(test.custom) + ")"))
    write(project, rng, marks)
    args = [
        f"--failed-dependency-action={['skip', 'fail', 'run'][seed % 3]}",
        f"--missing-dependency-action={rng.choice(['skip', 'fail', 'run'])}",
        *["--list-dependency-names", "--list-processed-dependencies", "--color=no", "--tb=no", "-vv"],
    ]
    old, new = compare(project, "depends", args, args)

    def listings(run):
        lines = (
            run.output.replace("\x1b[31m", "")
            .replace("\x1b[39m", "")
            .partition("Available dependency names:")[2]
        )
        return [
            line for line in lines.partition("=")[0].splitlines() if line.startswith(("  ", "Dependencies:"))
        ]

    assert listings(new) == listings(old) != []


def test_pytest_dependency(project, seed):
    rng = random.Random(seed)
    tests = random_tests(rng)
    tests = [test._replace(custom="") if test.cases else test for test in tests]
    marks = []
    for index, test in enumerate(tests):
        scope = rng.choice(
            ["session", "module"] + ["class"] * bool(test.cls) + ["package"] * ("pkg" in test.file)
        )
        within = {
            "session": tests[:index],
            "package": [other for other in tests[:index] if "pkg" in other.file],
            "module": [other for other in tests[:index] if other.file == test.file],
            "class": [other for other in tests[:index] if other[:2] == test[:2]],
        }[scope]
        names = ["unknown"] * (rng.random() < 0.05)
        for other in rng.sample(within, min(len(within), rng.choice([0, 1, 1, 2]))):
            name = {"class": other.name, "module": other.local}.get(scope, f"{other.file}::{other.local}")
            names.append(other.custom or name + (f"[{rng.choice(other.cases)}]" if other.cases else ""))
        marks.append((test, f"dependency(name={test.custom or None!r}, depends={names}, scope='{scope}')"))
    write(project, rng, marks)
    args = ["--ignore-unknown-dependency"] * (seed % 2)
    compare(project, "pytest_dependency", args, args)
