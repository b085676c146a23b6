"""Planning made-up suites with the core alone, and running the plans on made-up workers."""

from collections import Counter, defaultdict

from pytest_xdepends.graph.catalog import Catalog
from pytest_xdepends.graph.declarations import Declaration, Location, Options, Place, SharedInstance, Test
from pytest_xdepends.graph.features import Stages
from pytest_xdepends.graph.holders import FixtureUse
from pytest_xdepends.graph.linker import Linker
from pytest_xdepends.graph.planner import Planner, Scopes, Sources, Traits, build_plan
from pytest_xdepends.graph.problems import Problems
from pytest_xdepends.graph.results import BLOCKED, FAILED, PASSED, Result
from pytest_xdepends.graph.selection import Selection
from pytest_xdepends.graph.shards import choose_shard
from pytest_xdepends.graph.shared_state import Reason, Use
from pytest_xdepends.graph.ties import watched_tests
from pytest_xdepends.scheduling.scheduler import Scheduler
from pytest_xdepends.scheduling.workers import EndScopes, EndService, Recall, Retire, StartService


class NoFiles:
    root = "/project"

    def load(self, path):
        return ()

    def suite(self):
        return ()

    def glob(self, pattern):
        return ()

    def traits(self, test, kind):
        return ()


def make_test(address, *, name=(), same_worker=None, inherited=False, isolated=None, **references):
    """`make_test("f.py::a", on=["b"], after=["c"])`"""
    head, bracket, case = address.partition("[")
    scope, _, own = head.rpartition("::")
    declaration = Declaration(inherited=inherited)
    for kind, texts in references.items():
        setattr(declaration, kind, tuple(texts))
    declaration.names, declaration.same_worker = name, same_worker
    declaration.isolated = isolated
    test = Test(Place(scope, scope.partition("::")[0]), own + bracket + case, [declaration])
    test.is_cleanup = bool(references.get("cleans_up"))
    return test


def service(name, *, locks=(), on=(), needs=(), eager=False):
    declaration = Declaration()
    declaration.locks, declaration.lock_holder, declaration.on = Counter(locks), name, tuple(on)
    return SharedInstance(f"{name}@", f"{name}@", name, [f"{one}@" for one in needs], declaration, eager)


def instance_of(test, fixture):
    """A fixture is named after its scope."""
    return {"module": FixtureUse(fixture, test.place.file), "session": FixtureUse(fixture)}.get(fixture)


def lay_out(tests, *, stages=None, uses=lambda tests: (), durations=None, **options):
    """`stages` has a stage for some of the tests, by id. The stages are in alphabetical order."""
    options = Options(**options)
    selection = Selection(tests, Linker(Catalog(tests, NoFiles()), options), options, {})
    staged = (
        Stages(sorted(set(stages.values())), lambda test: stages.get(test.id, "")) if stages else Stages()
    )
    sources = Sources(
        lambda _: Location("f.py", 1), staged, lambda tests, *_: uses(tests), instance_of=instance_of
    )
    problems = Problems(selection, options, sources.locate)
    for test in selection.run:
        problems.check(test)
    planner = Planner(selection, options, sources)
    run = selection.run
    if options.shard:
        run = choose_shard(planner, planner.graph(run), run, options.shard, durations or {}).tests
    return planner.lay_out(run, problems, lambda test: True), problems


def make_plan(tests, extras=None, *, dividers=(), chains=False, may_refuse=False, **options):
    """`extras` has by id: `locks`, `alone`, `shared`, `group`, `isolated` with the name of a process, and
    `fixture` for a test that uses its file's module fixture."""
    extras, processes = extras or {}, defaultdict(lambda: Declaration(inherited=True))
    for test in tests:
        own = extras.get(test.id, {})
        declaration = Declaration()
        declaration.locks, declaration.alone = Counter(own.get("locks", ())), own.get("alone", False)
        test.declarations = [*test.declarations, declaration, *own.get("declarations", ())]
        test.shared = [service(one) if isinstance(one, str) else one for one in own.get("shared", ())]
        test.declarations += [one.declaration for one in test.shared]
        if "isolated" in own:
            processes[own["isolated"]].isolated = True
            test.declarations.append(processes[own["isolated"]])
    layout, problems = lay_out(tests, **options)
    assert may_refuse or not problems.errors
    files = ["", *sorted({test.place.file for test in tests})]

    def traits(test):
        own, scope = extras.get(test.id, {}), files.index(test.place.file)
        instances = {scope: scope} if own.get("fixture") else {}
        return Traits(scope, instances, group=own.get("group", ""))

    scopes = Scopes([0] * len(files), files)
    plan = build_plan(
        layout,
        list(map(traits, layout.tests)),
        scopes,
        blocks=problems.blocks,
        may_follow=lambda *pair: chains,
    )
    watched = watched_tests(plan, [unit.tests for unit in plan.units], ())
    return plan._replace(dividers=dividers, watched_tests=watched)


class World:
    """Workers with queues, and messages that take their time. A test drives it step by step.

    After every event it has the scheduler check itself, and checks the locks and each worker's order from
    outside too.
    """

    def __init__(self, plan, workers, seconds=None, slots=None, entry_costs=(), any_order=False):
        self.plan, self.slots, self.capacity, self.any_order = plan, slots or {}, workers, any_order
        seconds = seconds or [0.001] * len(plan.tests)
        self.scheduler = Scheduler(
            plan, seconds, self.slots, workers, entry_costs=entry_costs, any_order=any_order
        )
        self.queues, self.running, self.recalls, self.settles = {}, {}, [], []
        self.log, self.verdicts, self.causes, self.worker_of, self.jobs = [], {}, {}, {}, {}
        self.paths, self.spares, self.retired = defaultdict(list), [], []
        self.starting, self.ending, self.up = {}, [], set()  # services
        for number in range(workers):
            self.join(f"w{number}", dispatch=False)
        self.dispatch()

    def join(self, worker, dispatch=True):
        self.queues[worker] = []
        self.scheduler.joined(worker, is_single_use=worker in self.spares)
        if dispatch:
            self.dispatch()

    def start_spare(self):
        self.spares.append(f"s{len(self.spares)}")
        self.join(self.spares[-1])

    def dispatch(self):
        self.scheduler.check()
        for instruction in self.scheduler.dispatch():
            if isinstance(instruction, Recall):
                self.recalls.append((instruction.worker, list(self.queues[instruction.worker])))
            elif isinstance(instruction, EndScopes):
                self.settles.append(instruction)
            elif isinstance(instruction, StartService):
                self.starting[instruction.service] = instruction.worker
                self.up.add(instruction.service)
            elif isinstance(instruction, EndService):
                self.ending.append(instruction.service)
            elif isinstance(instruction, Retire):
                self.retired.append(instruction.worker)
                assert not self.queues.pop(instruction.worker)
            else:
                self.queues[instruction.worker] += instruction.jobs
        for worker, queue in self.queues.items():
            if queue and worker not in self.running:
                self.running[worker] = job = queue.pop(0)
                self.log.append(("start", self.id(job)))
                self.worker_of[self.id(job)], self.jobs[self.id(job)] = worker, job
                self.paths[worker].append(job.test)
                if not (self.any_order or self.scheduler.is_stopped):
                    assert self.paths[worker] == sorted(self.paths[worker])
        assert len(self.running) <= self.capacity
        self.scheduler.check()
        self.check_locks()

    def check_locks(self):
        running = [self.plan.tests[job.test] for job in self.running.values()]
        held = Counter(lock for test in running for lock in test.locks)
        assert all(users <= self.slots.get(lock, 1) for lock, users in held.items())
        jobs = self.running.values()
        slots = [(lock, slot) for job in jobs for lock, own in (job.slots or {}).items() for slot in own]
        assert len(slots) == len(set(slots)) >= held.total()
        assert len(running) < 2 or not any(test.alone for test in running)

    def id(self, job):
        return self.plan.tests[job.test].id

    def now_running(self):
        return {self.id(job) for job in self.running.values()}

    def queued(self):
        return [self.id(job) for queue in self.queues.values() for job in queue]

    def started(self):
        return [test for event, test in self.log if event == "start"]

    def answer_recall(self):
        worker, jobs = self.recalls.pop(0)
        jobs = [job for job in jobs if job in self.queues[worker]]
        self.queues[worker] = [job for job in self.queues[worker] if job not in jobs]
        self.scheduler.returned(worker, [job.test for job in jobs])
        self.dispatch()

    def service_up(self, key, cause=None):
        self.starting.pop(key, None)
        self.scheduler.service_settled(key, cause)
        self.dispatch()

    def service_down(self):
        self.up.discard(key := self.ending.pop(0))
        self.scheduler.service_down(key)
        self.dispatch()

    def answer_settle(self):
        self.scheduler.scopes_ended(self.settles.pop(0).worker)
        self.dispatch()

    def end(self, test, verdict=PASSED, seconds=0.001, changed=""):
        worker = self.worker_of[test]
        job = self.running.pop(worker)
        self._note(job, BLOCKED if job.block else verdict)
        cause = self.causes[test] = job.block and job.block.passed_on
        self.scheduler.ended(
            worker,
            job.test,
            Result(self.verdicts[test], not job.block, seconds, cause=cause, changed=changed),
        )
        self.dispatch()

    def end_oldest(self, seconds=0.001):
        self.end(self.id(next(iter(self.running.values()))), seconds=seconds)

    def run_out(self, seconds=1):
        while self.running or self.recalls:
            if self.recalls:
                self.answer_recall()
            else:
                self.end_oldest(seconds)
        assert self.scheduler.is_finished
        return self

    def crash(self, test):
        worker = self.worker_of[test]
        job = self.running.pop(worker)
        del self.queues[worker]
        self.recalls = [recall for recall in self.recalls if recall[0] != worker]
        self.settles = [settle for settle in self.settles if settle.worker != worker]
        self.starting = {key: host for key, host in self.starting.items() if host != worker}
        self._note(job, FAILED)
        self.scheduler.lost(worker, Result(FAILED, True))
        self.dispatch()

    def _note(self, job, verdict):
        assert self.id(job) not in self.verdicts
        self.verdicts[self.id(job)] = verdict
        self.log.append(("end", self.id(job)))


FIXTURE = {"fixture": True}


def t(name):
    """`a` is in f.py, and `g.a` in g.py."""
    file, _, name = name.rpartition(".")
    return f"{file or 'f'}.py::{name}"


def ts(names):
    return {t(name) for name in names.split()}


def plan_of(spec, extras=None, stages=None, state=None, **options):
    """`spec` is like "a b:a c:a,=b d:~c,!a": `=` ties an edge, `~` makes it order only, and `!` a cleanup's.

    `state` has the tests that write each piece of state.
    """
    tests = []
    for name, _, needs in (part.partition(":") for part in spec.split()):
        tests.append(test := make_test(t(name)))
        for need in filter(None, needs.split(",")):
            kind = {"~": "after", "!": "cleans_up"}.get(need[0], "on")
            other = make_test(t(name), same_worker=need[0] == "=" or None, **{kind: [t(need.lstrip("=~!"))]})
            test.declarations = [*test.declarations, *other.declarations]
            test.is_cleanup |= other.is_cleanup

    def uses(tests):
        for key, names in (state or {}).items():
            yield from (
                (at, Use(key, Reason(key, None))) for at, test in enumerate(tests) if test.id in ts(names)
            )

    extras = {test: fields for names, fields in (extras or {}).items() for test in ts(names)}
    stages = {test: stage for stage, names in (stages or {}).items() for test in ts(names)}
    return make_plan(tests, extras, stages=stages, uses=uses, **options)
