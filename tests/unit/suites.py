"""Made-up suites, marked as users mark theirs, and what planning makes of them. No pytest run is needed."""

from fnmatch import fnmatch

from pytest_xdepends.collect.items import read_mark
from pytest_xdepends.collect.rule_text import parse
from pytest_xdepends.graph.catalog import Catalog
from pytest_xdepends.graph.declarations import Declaration, Location, Options, Place, Test, containers
from pytest_xdepends.graph.edges import KINDS, reach
from pytest_xdepends.graph.linker import Linker
from pytest_xdepends.graph.planner import Planner, Sources
from pytest_xdepends.graph.problems import Problems
from pytest_xdepends.graph.results import FAILING, Cause, Earlier
from pytest_xdepends.graph.selection import Selection

HERE = Location("f.py", 1)


def depends(*args, inherited=False, **kwargs):
    """A mark. Give one that is `inherited` to every test of its class or module."""
    declaration = Declaration(inherited=inherited)
    return read_mark(declaration, args, kwargs, lambda target: f"f.py::{target.__name__}")


def case(address, *marks, wide=(), **params):
    """`case("f.py::a", depends("b"), n=1)` is `f.py::a[1]`. A bare name is in f.py."""
    if ".py::" not in address:
        address = f"f.py::{address}"
    scope, _, name = address.rpartition("::")
    if params:
        name += f"[{'-'.join(map(str, params.values()))}]"
    test = Test(Place(scope, scope.partition("::")[0]), name, marks)
    test.params, test.wide_params = params or None, tuple(wide)
    test.is_cleanup = any(mark.cleans_up for mark in marks)
    return test


def name(test):
    return test.id.removeprefix("f.py::")


def earlier(test, verdict="passed", *, cause=None, stage="", cleaned_up=False, run="r", replaces=()):
    """One entry of `Planning(resumed=...)`."""
    if verdict in FAILING:
        cause = Cause(test, verdict, True)
    return {test: Earlier(verdict, cause, stage, run, replaces, stale="cleaned up" if cleaned_up else "")}


class Disk:
    """Tests that pytest has not collected."""

    root = "/project"

    def __init__(self, tests=()):
        self.unread = list(tests)
        self.files = [test.place.file for test in tests]
        self.imported = set()

    def load(self, path):
        found = [test for test in self.unread if path in containers(test.place.file)]
        self.unread = [test for test in self.unread if test not in found]
        self.imported.update(test.place.file for test in found)
        return found

    def suite(self):
        return ["."]

    def glob(self, pattern):
        return sorted({path for file in self.files for path in containers(file) if fnmatch(path, pattern)})

    def traits(self, test, kind):
        """A test has those that its name has after an underscore, as `a_gpu` has the marker `gpu`."""
        return name(test).split("_")[1:]


class Planning:
    """`select` names some of the tests, and `sources` has what only pytest would know."""

    def __init__(self, *tests, select=None, disk=(), rules=(), resumed=None, sources=None, **options):
        self.disk = Disk(disk)
        options = Options(rules=[parse(rule, HERE) for rule in rules], **options)
        linker = Linker(Catalog(tests, self.disk), options)
        chosen = [test for test in tests if select is None or name(test) in select.split()]
        self.selection = selection = Selection(chosen, linker, options, resumed or {})
        planner = Planner(selection, options, Sources(lambda owner: HERE, **(sources or {})))
        selection.complete(planner.tied_sets)
        running, full = selection.run, None
        if select:
            known = [test for test in linker.catalog.tests if not test.is_uncollected]
            everything = Selection(known, linker, Options(only_selected=True), {})
            with linker.loading_nothing():
                full = Planner(everything, options, Sources(lambda owner: HERE)).full_run(
                    known, lambda _: True
                )
            running = [test for test in full.order if test in running]
        problems = Problems(selection, options, lambda owner: HERE)
        problems.check_rules(lambda reference: select is None)
        for test in running:
            problems.check(test)
        self.layout = planner.lay_out(running, problems, lambda test: True, full)
        self.names = list(map(name, self.layout.tests))
        self.order = " ".join(self.names)
        self.errors = [problem.message for problem in problems.errors]
        self.warnings = [problem.message for problem in problems.warnings]
        self.advice = problems.advice
        self.blocks = {name(test): block for test, block in problems.blocks.items()}
        self.ties = [self._named(tie.tests) for tie in self.layout.ties]

    def _named(self, tests):
        return " ".join(self.names[test] for test in sorted(tests))

    def _upstream(self, test, kinds):
        """The nearest nodes that are no groups, and the tests behind those that are."""
        start, edges = self.names.index(test), self.layout.edges

        def step(node):
            if node != start and node < len(self.names):
                return []
            return [other for other, kind in edges[node] if kind in kinds]

        return [node for node in reach([start], step) if node != start]

    def waits(self, test, *kinds):
        """The tests that one waits for itself, by edges of these kinds or else of any."""
        return self._named(node for node in self._upstream(test, kinds or KINDS) if node < len(self.names))

    def absent_causes(self, test):
        """What a test is told by the tests that it waits for and that are not in the run."""
        joins = [
            self.layout.joins[node - len(self.names)]
            for node in self._upstream(test, KINDS)
            if node >= len(self.names)
        ]
        return [str(join.cause) for join in joins if join.cause]
