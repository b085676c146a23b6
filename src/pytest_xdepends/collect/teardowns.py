"""Which ordinary wide fixtures take the work of their tests with them when they end.

A fixture that starts a server and stops it again does. One that opens a client and closes it does not. The
difference is guessed from the names in its code, and a doubtful teardown counts, which only costs time.
"""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Hashable
from functools import cache
from types import CodeType

from ..core.declarations import Test
from ..state_reader.fixtures import Definition, fixture_name, instance_of, own_wide_fixtures

CLOSING = frozenset({"close", "aclose", "quit", "dispose", "disconnect"})
CLIENT = re.compile(r"(?i)client$|session$|^connect$")


def torn_down(test: Test) -> dict[Hashable, str]:
    """The instances of such fixtures that a test takes, each with what messages call it."""
    found: dict[Hashable, str] = {}
    for definition in sorted(own_wide_fixtures(test.item), key=fixture_name):
        if undoes_something(definition) and "site-packages" not in inspect.getfile(
            inspect.unwrap(definition.func)
        ):
            found[instance_of(definition, test.item)] = f"fixture {fixture_name(definition)}"
    return found


def undoes_something(definition: Definition) -> bool:
    code = getattr(inspect.unwrap(definition.func), "__code__", None)
    return code is not None and _undoes_something(code)


@cache
def _undoes_something(code: CodeType) -> bool:
    if "addfinalizer" in code.co_names:
        return CLOSING.isdisjoint(code.co_names)
    instructions = list(dis.get_instructions(code))
    operations = [one.opname for one in instructions]
    if "YIELD_VALUE" not in operations:
        return False
    teardown = instructions[operations.index("YIELD_VALUE") :]
    if any(one.opcode in dis.hasname and one.argval not in CLOSING for one in teardown):
        return True
    return "WITH_EXCEPT_START" in operations and not any(map(CLIENT.search, code.co_names))
