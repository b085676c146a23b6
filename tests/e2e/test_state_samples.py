"""The reader against the truth: a sample must be tied exactly if its dependent fails in another process."""

import re
from pathlib import Path

from support import Project

TEXT = (Path(__file__).parents[1] / "data" / "state_samples.txt").read_text(encoding="utf-8")
SAMPLES = dict(sample.split("\n", 1) for sample in TEXT.split("\n== ")[1:])
IMPORTS = """\
import asyncio, collections, contextlib, copy, csv, dataclasses, datetime, functools, heapq, io, itertools
import json, queue, random, secrets, sys, tempfile, threading, time, types, unittest, uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock
from app import store
session = pytest.fixture(scope="session")
"""
APPLICATION = """
    from pathlib import Path
    def _file(name): return Path(os.environ["STORE"], name.encode().hex()[:200])
    def put(name): _file(name).touch()
    def has(name): return _file(name).exists()
    def each(call): call(1)
    def fill(rows): rows.append(1)
    def echo(value): return value
    def basket(): return []
    def colour(): pass
    def shape(): pass
    def size(): pass
    def describe(): return size()
    class Client:
        def __init__(self, trace=None): self.trace, self.headers = trace, {}
        def get(self, path, **options): return {"path": path}
"""
CONFTEST = """
    def pytest_itemcollected(item):
        if item.originalname == "test_b": item.add_marker(depends(on="test_a"))
    def pytest_collection_modifyitems(items):
        items[:] = [item for item in items if item.originalname != os.environ.get("WITHOUT")]
"""


def failing(run):
    assert len(run.reports) >= len(SAMPLES), run
    return {
        re.search(r"test_(\w+)\.py", nodeid)[1] for nodeid, outcome, _ in run.reports if outcome != "passed"
    }


def test_a_sample_is_tied_exactly_if_it_fails_apart(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("samples")).ini("pythonpath = . tests\nmarkers = depends")
    project.write("app/store.py", APPLICATION).write("tests/conftest.py", CONFTEST)
    project.write("tests/shared_names.py", "import uuid\nRUN = uuid.uuid4().hex")
    for name, text in SAMPLES.items():
        project.write(f"tests/test_{name}.py", IMPORTS + text)
    plan = project.run("--depends-plan").expect().lacks("cannot read").output
    project.plugins = []
    together, apart = ({"STORE": str(tmp_path_factory.mktemp("store"))} for _ in range(2))
    assert failing(project.run(env=together)) == set()
    assert failing(project.run(env={**apart, "WITHOUT": "test_b"})) == set()
    tied = set(re.findall(r"^tie \d+: .*\n  tests/test_(\w+)\.py", plan, re.MULTILINE))
    fails_apart = failing(project.run(env={**apart, "WITHOUT": "test_a"}))
    assert {"missed": fails_apart - tied, "needless": tied - fails_apart} == {
        "missed": set(),
        "needless": set(),
    }
    assert 0 < len(tied) < len(SAMPLES)
