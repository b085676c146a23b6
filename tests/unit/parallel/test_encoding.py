"""What workers send is plain data, and arrives as what it was."""

import json
import pickle
from types import SimpleNamespace

import pytest
from model import FIXTURE, plan_of

from pytest_xdepends.graph.plan import Join, Retry, Shard
from pytest_xdepends.graph.results import Block, Cause, Result
from pytest_xdepends.parallel import encoding
from pytest_xdepends.runtime import messages

CAUSE = Cause("f.py::é\udcff", "failed", True)


@pytest.mark.parametrize(
    "message",
    [
        messages.Ended(3, Result("blocked", cause=CAUSE, rebuilt=["db"]), "stop"),
        messages.Returned([1, 2]),
        messages.Asked(messages.WantsPlanInputs(), 1),
        messages.Write(0, "key", None),
        messages.Provided("db", None, CAUSE),
        messages.Revised(1, Result("passed", rebuilt=[])),
    ],
)
def test_a_message_arrives_as_it_was_sent(message):
    sent = []
    encoding.send_to_controller(SimpleNamespace(send=sent.append), message)
    assert json.loads(sent[0]) and repr(encoding.from_worker(sent[0])) == repr(message).replace(
        "()", "[]"
    ).replace("Inputs[]", "Inputs()")


def test_a_plan_arrives_as_it_was_sent():
    plan = plan_of("a g.x:a b:=a,g.x", {"a b": FIXTURE})
    plan.tests[1] = plan.tests[1]._replace(block=Block(CAUSE, "skip"))
    plan = plan._replace(joins=[Join("j", True, CAUSE)], retries=[Retry([0], 2)], shard=Shard(1, 2, "cut"))
    arrived = encoding.decode_plan(encoding.encode_plan(plan))
    assert (arrived.edges, arrived.joins, arrived.retries) == (plan.edges, plan.joins, plan.retries)
    assert (arrived.tests[1].block.cause.word, arrived.shard.total) == ("failed", 2)
    assert list(arrived.units[0].held_for) == [2]


@pytest.mark.parametrize("data", [pickle.dumps(messages.ScopesEnded()), '["Scheduler", []]'])
def test_the_controller_builds_nothing_else(data):
    with pytest.raises((ValueError, KeyError)):
        encoding.from_worker(data)
