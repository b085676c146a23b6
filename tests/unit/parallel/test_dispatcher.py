"""The dispatcher and the run's state, stepped by hand against a stand-in for xdist."""

from itertools import count
from types import SimpleNamespace

import pytest
from model import plan_of

from pytest_xdepends.graph.estimates import Durations
from pytest_xdepends.graph.results import Result
from pytest_xdepends.internals.xdist import MODEL
from pytest_xdepends.parallel import encoding
from pytest_xdepends.parallel.dispatcher import Dispatcher
from pytest_xdepends.parallel.greeting import Collected, WorkerHandle
from pytest_xdepends.run.state import RunState
from pytest_xdepends.runtime import messages
from pytest_xdepends.scheduling.workers import Send


class Node:
    """What the dispatcher uses of xdist's `WorkerController`."""

    def __init__(self, name, model=None):
        self.heard, self.is_shut_down = [], False
        spec = SimpleNamespace(socket=None, **({MODEL: 0} if model else {}))
        self.channel = SimpleNamespace(send=lambda data: self.heard.append(encoding.from_controller(data)))
        self.gateway = SimpleNamespace(id=name, spec=spec)

    def shutdown(self):
        self.is_shut_down = True

    def tests(self):
        return [job.test for message in self.heard if isinstance(message, Send) for job in message.jobs]


class Xdist:
    """xdist's loop, one event at a time."""

    mode = "load"
    has_unlike_workers = False

    def __init__(self, plan, workers):
        self.plan, self.worker_count = encoding.encode_plan(plan), workers
        self.active_nodes, self.handles, self.soon, self.names = set(), {}, [], count()
        self.stop_reason, self.is_shut_down = "", False
        self.state = RunState({})
        config = SimpleNamespace(
            pluginmanager=SimpleNamespace(register=lambda plugin: None),
            getoption=lambda name, default: default,
        )
        session = SimpleNamespace(config=config, shouldfail=False, shouldstop=False)
        self.dispatcher = Dispatcher(
            session, self, self.handles, self.state, lambda workers: self.state.begin()
        )
        self.nodes = [self.start() for _ in range(workers)]
        for node in self.nodes:
            self.collect(node)
        self.dispatcher.open_pools(Durations(), SimpleNamespace(worker_order="serial", slots={}))
        self.dispatcher.schedule()

    def pool_of(self, worker):
        return 0

    def take_over(self, scheduler, on_shutdown):
        self.trigger_shutdown = on_shutdown

    def call_soon(self, call):
        self.soon.append(call)

    def stop(self, reason):
        self.stop_reason = self.stop_reason or reason

    def shut_down(self):
        self.is_shut_down = True

    def start(self, model=None):
        node = Node(f"gw{next(self.names)}", model)
        self.handles[node] = WorkerHandle(node, node.channel)
        self.active_nodes.add(node)
        return node

    start_single_use = start

    def collect(self, node):
        self.handles[node].planned = messages.HasPlanned(self.plan, False)
        self.handles[node].collected = Collected(node.gateway.id, [], self.plan)

    def join(self, *nodes):
        for node in nodes or self.nodes:
            self.collect(node)
            self.dispatcher.schedule()
            self.hear(node, messages.Ready([]))
        return self

    def hear(self, node, message):
        self.dispatcher.receive(self.handles[node], message, 0.0)
        self.after_event()

    def end(self, node, verdict="passed", stop=""):
        self.hear(node, messages.Ended(node.tests()[-1], Result(verdict, True, 1.0), stop))

    def down(self, node, *, crashed, retried=False, replaced=True):
        self.dispatcher.went_down(self.handles[node], crashed=crashed)
        self.handles[node].is_down = True
        if self.dispatcher.remove_node(node):
            if retried:
                self.dispatcher.mark_test_pending("")
            for _ in self.dispatcher.pytest_runtest_logreport(SimpleNamespace()):
                pass
        replacement = self.start() if crashed and replaced else None
        if crashed and not replaced:
            self.trigger_shutdown()
        self.active_nodes.remove(node)
        self.after_event()
        return replacement

    def after_event(self):
        while self.soon:
            self.soon.pop(0)()
        if self.dispatcher.tests_finished or self.stop_reason:
            self.trigger_shutdown()

    def verdicts(self):
        return [entry.verdict for entry in self.state.ledgers[0].snapshot()]


def test_the_first_tests_wait_for_every_worker():
    xdist = Xdist(plan_of("a b"), 2)
    first, second = xdist.nodes
    xdist.join(first)
    assert (first.tests(), xdist.is_shut_down) == ([], False)
    xdist.join(second)
    assert sorted(first.tests() + second.tests()) == [0, 1]


def test_the_workers_are_shut_down_after_the_last_test_and_not_before():
    xdist = Xdist(plan_of("a b:a"), 1).join()
    xdist.end(*xdist.nodes)
    assert not (xdist.is_shut_down or xdist.state.stop_reason or xdist.state.is_aborted)
    xdist.end(*xdist.nodes)
    assert xdist.is_shut_down and not (xdist.state.without_verdict() or xdist.state.faults)


def test_a_stop_holds_the_shutdown_back_for_a_cleanup():
    xdist = Xdist(plan_of("up b:up c:b down:!up"), 1).join()
    (node,) = xdist.nodes
    xdist.end(node)
    xdist.end(node, "failed", stop="-x")
    assert (node.tests(), xdist.is_shut_down, xdist.state.is_aborted) == ([0, 1, 3], False, False)
    assert xdist.state.stop_reason
    xdist.end(node)
    assert (xdist.is_shut_down, xdist.state.stop_reason, xdist.state.without_verdict()) == (True, "-x", [])


@pytest.mark.parametrize(("retried", "tests", "verdict"), [(False, [1], "failed"), (True, [0], "not run")])
def test_a_crash_waits_for_the_replacement(retried, tests, verdict):
    xdist = Xdist(plan_of("a b"), 1).join()
    replacement = xdist.down(*xdist.nodes, crashed=True, retried=retried)
    assert (xdist.is_shut_down, xdist.verdicts()[0]) == (False, verdict)
    xdist.join(replacement)
    assert replacement.tests() == tests


def test_a_crash_with_no_replacement_cuts_the_run_short():
    xdist = Xdist(plan_of("a b"), 1).join()
    xdist.down(*xdist.nodes, crashed=True, replaced=False)
    assert xdist.is_shut_down and "--max-worker-restart" in xdist.state.why_cut_short[0]
    assert xdist.state.without_verdict() == ["f.py::b"]


def test_a_worker_that_leaves_in_the_middle_aborts_the_run():
    xdist = Xdist(plan_of("a b c"), 2).join()
    xdist.down(xdist.nodes[0], crashed=False)
    assert xdist.is_shut_down and xdist.state.is_aborted


def test_a_spare_is_started_retired_and_not_missed():
    xdist = Xdist(plan_of("own b:own", {"own": {"isolated": "p"}}), 1).join()
    (spare,) = xdist.active_nodes - set(xdist.nodes)
    assert not xdist.is_shut_down
    xdist.join(spare).end(spare)
    assert spare.is_shut_down
    xdist.down(spare, crashed=False)
    assert (xdist.nodes[0].tests(), xdist.state.stop_reason, len(xdist.active_nodes)) == ([1], "", 1)


def test_a_run_whose_spares_keep_failing_is_stuck_and_says_so():
    xdist = Xdist(plan_of("own", {"own": {"isolated": "p"}}), 1).join()
    for _ in range(3):
        xdist.down(*(xdist.active_nodes - set(xdist.nodes)), crashed=False)
    assert xdist.is_shut_down and xdist.state.is_aborted
    assert "f.py::own waits for a worker" in xdist.state.why_cut_short[1]


def test_the_first_reason_for_a_stop_counts_and_nothing_is_taken_back():
    state = RunState({})
    state.stop("SIGINT")
    state.begin()
    state.stop("-x")
    assert (state.has_begun, state.stop_reason) == (True, "SIGINT")
    state.abort()
    state.begin()
    state.stop("again")
    assert state.is_aborted
