"""Values that differ in each process, since chance, the clock or a temporary folder went into them.

No test writes such a value, yet a dependent needs the very one that its prerequisite had:

    EMAIL = f"{uuid4()}@example.com"      # test_sign_up registers it, and test_log_in logs in with it

They are known by the names of the functions that an assignment, or a fixture's result, calls.
"""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterable, Iterator, Mapping

from .code import Definition, parse

TEMPORARY = re.compile(r"mk[ds]?temp|Temporary(Directory|File)")
CHANCE = re.compile(
    r"uuid[14]|random|rand(int|range)|fake|unique|secrets\.|token_(hex|urlsafe)|getpid"
    rf"|\btime\.strftime|\btime(_ns)?\(\)|now\(|{TEMPORARY.pattern}"
)
GENERATORS = ("Random", "SystemRandom", "Faker")  # which give new values to each test anyway
RESULT = "return"  # in place of a variable

Origins = dict[str, frozenset[str]]  # by variable: those that chance went into first


def per_process_variables(files: Iterable[str]) -> Origins:
    """The module variables and class attributes of these files. They go by name, as imports keep that."""
    sources = ("".join(linecache.updatecache(file)) for file in sorted(files) if file.endswith(".py"))
    bodies = [parse(source).body for source in sources if CHANCE.search(source)]
    return _origins([one for body in bodies for one in _assignments(body)], CHANCE)


def differs_per_process(fixture: Definition) -> bool:
    """Whether a fixture's result is such a value. An object that is merely built with one, as a client is,
    does not count, unless that is a temporary folder: there it will keep its state."""
    nodes = list(ast.walk(fixture))
    assignments = [one for node in nodes for one in _assignment(node)]
    results = [
        (RESULT, node.value) for node in nodes if isinstance(node, (ast.Return, ast.Yield)) and node.value
    ]
    plain = [one for one in (*assignments, *results) if not _is_object(one[1])]
    return RESULT in _origins(plain, CHANCE) or RESULT in _origins([*assignments, *results], TEMPORARY)


def _assignments(body: Iterable[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """The statements that run on import."""
    for node in body:
        yield from _assignment(node)
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            for block in ("body", "orelse", "handlers"):
                yield from _assignments(getattr(node, block, ()))


def _assignment(node: ast.AST) -> list[tuple[str, ast.expr]]:
    if isinstance(node, ast.withitem) and node.optional_vars:
        targets, value = [node.optional_vars], node.context_expr
    elif isinstance(node, ast.Assign):
        targets, value = node.targets, node.value
    elif isinstance(node, ast.AnnAssign) and node.value:
        targets, value = [node.target], node.value
    else:
        return []
    names = (one for target in targets for one in ast.walk(target) if isinstance(one, ast.Name))
    return [(name.id, value) for name in names if isinstance(name.ctx, ast.Store)]


def _origins(assignments: list[tuple[str, ast.expr]], calls: re.Pattern[str]) -> Origins:
    origins = {name: frozenset({name}) for name, value in assignments if _has_call(value, calls)}
    if origins:
        for name, value in assignments:
            if inherited := _inherited(value, origins):
                origins[name] = inherited.union(origins.get(name, ()))
    return origins


def _inherited(value: ast.expr, origins: Mapping[str, frozenset[str]]) -> frozenset[str]:
    names = (node.id for node in ast.walk(value) if isinstance(node, ast.Name))
    return frozenset(origin for name in names for origin in origins.get(name, ()))


def _has_call(value: ast.AST, calls: re.Pattern[str]) -> bool:
    if isinstance(value, ast.Lambda):
        return False
    if isinstance(value, ast.Call) and not (callee := _dotted(value.func)).endswith(GENERATORS):
        if calls.search(callee + ("(..." if value.args else "()")):
            return True
    return any(_has_call(node, calls) for node in ast.iter_child_nodes(value))


def _is_object(value: ast.expr) -> bool:
    name = ""
    if isinstance(value, ast.Call):
        name = _dotted(value.func).rpartition(".")[2]
    return name[:1].isupper() and name != "Path"


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if not isinstance(node, ast.Name):
        return ""
    return node.id
