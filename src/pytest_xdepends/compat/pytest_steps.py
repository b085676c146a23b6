"""pytest-steps, which makes a case of each step of a test. The steps share a generator or a holder."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from ..core.declarations import Test
from ..core.linking.pairing import Keys
from ..core.planning.bonds import Reason
from ..core.planning.shared_state import Use

STEP_PARAMETERS = ("________step_name_", "test_step")


def find_uses(tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
    if "pytest_steps" not in sys.modules:
        return
    keys = Keys()
    for index, test in enumerate(tests):
        if test.params and any(name in test.params for name in STEP_PARAMETERS):
            others = keys.of(test, sorted(set(test.params).difference(STEP_PARAMETERS)))
            reason = Reason("the steps of one test", test.item)
            yield index, Use((test.bare, others), reason, always_ties=True)
