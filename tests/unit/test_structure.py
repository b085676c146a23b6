"""Rules on the source as a whole."""

import ast
from pathlib import Path

import networkx

import pytest_xdepends
from pytest_xdepends.internals import NAMES, OPTIONAL

PACKAGE = Path(pytest_xdepends.__file__).parent
# These read the private names of other plugins and of the standard library.
OF_OTHERS = ("compat", "state")
OF_PYTHON = {
    "_replace",
    "_asdict",
    "_fields",
    "_field_defaults",
    "_make",
    "_exit",
    "_run_exitfuncs",
    "_pytest",
}


def private_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__"):
            if ast.unparse(node.value) != "self":
                yield node.attr
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("_pytest"):
            yield from (name.name for name in node.names)


def test_every_private_name_is_in_the_list_that_is_checked():
    listed = set(" ".join([*NAMES.values(), OPTIONAL]).replace("|", " ").replace(".", " ").split())
    used = {name for path in (PACKAGE / "internals").glob("*.py") for name in private_names(path)}
    assert used - OF_PYTHON - listed == set()


def test_private_names_are_used_only_in_internals():
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name not in ("internals", *OF_OTHERS)]
    assert {
        (path.name, name) for path in paths for name in private_names(path) if name not in OF_PYTHON
    } == set()


def imported_files(path):
    """Also those that are imported on demand, but not those for annotations alone."""
    body = [node for node in ast.parse(path.read_text("utf-8")).body if not isinstance(node, ast.If)]
    for node in (inner for top in body for inner in ast.walk(top)):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for name in node.names:
                files = [module / f"{name.name}.py", module.with_suffix(".py"), module / "__init__.py"]
                yield next(file for file in files if file.exists())


def test_no_modules_import_each_other():
    paths = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]
    graph = networkx.DiGraph((path, other) for path in paths for other in imported_files(path))
    assert len(graph) > 100 and list(networkx.simple_cycles(graph)) == []
