"""Planning made-up suites with the core alone, and running the plans on made-up workers."""

from collections import Counter

from pytest_xdepends.core.declarations import Declaration, Options, Place, Test
from pytest_xdepends.core.linking.catalog import Catalog
from pytest_xdepends.core.linking.links import Linker
from pytest_xdepends.core.plan import Plan, Planned
from pytest_xdepends.core.planning.draft import Stages
from pytest_xdepends.core.planning.planner import Planner
from pytest_xdepends.core.planning.problems import Location, Problems
from pytest_xdepends.core.planning.selection import Selection
from pytest_xdepends.core.scheduling.scheduler import Recall, Scheduler
from pytest_xdepends.core.verdicts import BLOCKED, PASSED


class NoFiles:
    def load(self, path):
        return ()

    def suite(self):
        return ()

    def glob(self, pattern):
        return ()


def make_test(address, *, name=(), same_worker=None, inherited=False, **references):
    """`make_test("f.py::a", on=["b"], after=["c"])`"""
    head, bracket, case = address.partition("[")
    scope, _, own = head.rpartition("::")
    declaration = Declaration(inherited=inherited)
    for kind, texts in references.items():
        setattr(declaration, kind, tuple(texts))
    declaration.names, declaration.same_worker = name, same_worker
    test = Test(Place(scope, scope.partition("::")[0]), own + bracket + case, [declaration])
    test.is_cleanup = bool(references.get("cleans_up"))
    return test


def lay_out(tests, *, stages=Stages(), states=lambda tests: (), durations=None, **options):  # noqa: B008
    options = Options(**options)
    linker = Linker(Catalog(tests, NoFiles()), options)
    selection = Selection(tests, linker, options, {})
    problems = Problems(selection, options, lambda _: Location("f.py", 1))
    planner = Planner(selection, options, stages, states)
    return planner.lay_out(selection.run, problems, lambda test: True, durations or {}), problems


def make_plan(tests, extras=None, **options):
    """`extras` holds further fields of `Planned`, by id."""
    layout, problems = lay_out(tests, **options)
    assert not problems.errors
    files = sorted({test.place.file for test in tests})
    planned = [
        Planned(
            test.id,
            batch,
            files.index(test.place.file) + 1,
            stage=stage,
            cleanup=test.is_cleanup,
            **(extras or {}).get(test.id, {}),
        )
        for test, batch, stage in zip(layout.tests, layout.batch, layout.stage, strict=True)
    ]
    strict = options.get("strict_batches", False)
    return Plan(
        planned, layout.joins, layout.edges, layout.ties, [0] * (len(files) + 1), strict_batches=strict
    )


class World:
    """Workers with queues, and messages that take their time. A test drives it step by step."""

    def __init__(self, plan, workers, seconds=None, slots=None):
        self.plan, self.slots = plan, slots or {}
        self.scheduler = Scheduler(plan, seconds or [0.001] * len(plan.tests), self.slots)
        self.queues, self.running, self.recalls = {}, {}, []
        self.log, self.verdicts, self.causes, self.worker_of = [], {}, {}, {}
        for number in range(workers):
            self.join(f"w{number}", dispatch=False)
        self.dispatch()

    def join(self, worker, dispatch=True):
        self.queues[worker] = []
        self.scheduler.joined(worker)
        if dispatch:
            self.dispatch()

    def dispatch(self):
        for instruction in self.scheduler.dispatch():
            if isinstance(instruction, Recall):
                self.recalls.append((instruction.worker, list(self.queues[instruction.worker])))
            else:
                self.queues[instruction.worker] += instruction.jobs
        for worker, queue in self.queues.items():
            if queue and worker not in self.running:
                self.running[worker] = job = queue.pop(0)
                self.log.append(("start", self.id(job)))
                self.worker_of[self.id(job)] = worker
        self.check_locks()

    def check_locks(self):
        running = [self.plan.tests[job.test] for job in self.running.values()]
        held = Counter(lock for test in running for lock in test.locks)
        assert all(users <= self.slots.get(lock, 1) for lock, users in held.items())
        assert len(running) < 2 or not any(test.alone for test in running)

    def id(self, job):
        return self.plan.tests[job.test].id

    def now_running(self):
        return {self.id(job) for job in self.running.values()}

    def queued(self):
        return [self.id(job) for queue in self.queues.values() for job in queue]

    def answer_recall(self):
        worker, jobs = self.recalls.pop(0)
        jobs = [job for job in jobs if job in self.queues[worker]]
        self.queues[worker] = [job for job in self.queues[worker] if job not in jobs]
        self.scheduler.returned(worker, [job.test for job in jobs])
        self.dispatch()

    def end(self, test, verdict=PASSED, seconds=0.001):
        worker = self.worker_of[test]
        job = self.running.pop(worker)
        self._note(job, BLOCKED if job.block else verdict)
        self.causes[test] = job.block and job.block.cause
        self.scheduler.ended(worker, job.test, self.verdicts[test], not job.block, seconds)
        self.dispatch()

    def crash(self, test):
        worker = self.worker_of[test]
        job = self.running.pop(worker)
        del self.queues[worker]
        self.recalls = [recall for recall in self.recalls if recall[0] != worker]
        self._note(job, "failed")
        self.scheduler.lost(worker, job.test)
        self.dispatch()

    def _note(self, job, verdict):
        assert self.id(job) not in self.verdicts
        self.verdicts[self.id(job)] = verdict
        self.log.append(("end", self.id(job)))
