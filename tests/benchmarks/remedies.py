"""Whether the saving that a remedy promises is the one that a run shows after the remedy is applied."""

import re

from discovery import pytest
from environments import CONFTEST, write_suite

HEAD = "import os, time, pytest_xdepends\n"
FREE = "@pytest.mark.parametrize('n', range(12))\ndef test_free(work, n): work(0.1)\n"

# For each: the suite, the words that its remedy must have, and the suite and options with the remedy applied.
LOCK = """
@pytest.mark.depends(lock="db")
@pytest.mark.parametrize("n", range(12))
def test_locked(work, n): work(0.3)
"""
RETRY = """
tries = []
@pytest.mark.depends(steps=True, retries=1)
class TestOrder:
    def test_place(self, work): work({})
    def test_pay(self, work): work(0.1); tries.append(1); assert len(tries) > 1
"""
SERVICE = """
def test_first(work): work(0.01)
@pytest_xdepends.shared_fixture
def server(): time.sleep({})
@pytest.mark.parametrize("n", range(4))
def test_use(server, work, n): work(0.2)
"""
CASES = {
    "another slot for the lock db": (LOCK, LOCK, ["-odepends_locks=db=2"]),
    "test_place twice as fast": (RETRY.format(1.6), RETRY.format(0.8), []),
    "fixture server twice as fast": (SERVICE.format(3), SERVICE.format(1.5), []),
}


def second_run(python, folder, text, *args):
    """Returns the span that the summary gives, and the summary."""
    suite = write_suite(folder, {"a": [HEAD, text, FREE]}, CONFTEST)
    for _ in range(2):
        output = pytest(python, suite, "-v", "-n4", *args).output
    return float(re.search(r"^span ([\d.]+)s", output, re.MULTILINE)[1]), output


def report(environments, folder, options):
    python = environments.python("ours")
    yield "| remedy | promised, as part of the span | saved |"
    yield "| --- " * 3 + "|"
    for number, (remedy, (before, after, args)) in enumerate(CASES.items()):
        span, output = second_run(python, folder / f"before{number}", before)
        promise = re.search(rf"best remedy: .*{remedy}.* would save about ([\d.]+)s", output)
        assert promise, output
        shorter, _ = second_run(python, folder / f"after{number}", after, *args)
        yield f"| {remedy} | {float(promise[1]) / span:.0%} | {1 - shorter / span:.0%} |"
    yield ""
