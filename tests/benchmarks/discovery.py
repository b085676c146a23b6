"""How many planted faults `--depends-discover` fixes, and how long it takes.

Each suite is generated, and has one fault at a random place. It is fixed if the rules rule the fault out:
runs that happen to pass do not count.
"""

import json
import random
import subprocess
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

from environments import write_suite

HEAD = "import decimal, logging, os, pathlib, time, urllib.request, store\n"
# How to set some state, put it back, and see whether it is set. The last two are out of the plugin's sight.
STATES = [
    ("store.items.append(1)", "store.items.clear()", "store.items"),
    ("os.environ['MODE'] = 'odd'", "os.environ.pop('MODE', None)", "'MODE' in os.environ"),
    (
        "logging.getLogger('a').setLevel(7)",
        "logging.getLogger('a').setLevel(0)",
        "logging.getLogger('a').level",
    ),
    ("decimal.getcontext().prec = 3", "decimal.getcontext().prec = 28", "decimal.getcontext().prec == 3"),
]
FILE = "p = pathlib.Path('scratch'); p.write_text('{0}'); time.sleep(0.02); assert p.read_text() == '{0}'"
SERVER = "store.get('/put/{0}'); time.sleep(0.02); assert store.get('/get') == '{0}'"
STORE = """
import os, urllib.request
items = []
def get(path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(os.environ["SERVER"] + path).read().decode()
"""
KINDS = ("a need", "a polluter", "a need across files", "a polluter across files", "a file", "a server")


class Cell(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/put/"):
            self.server.value = self.path[5:]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.value.encode())

    def log_message(self, *arguments):
        pass


def plant(folder, kind, rng):
    """Write a suite, and return the ids of the tests that take part in its fault."""
    sizes = [rng.randint(3, 10) for _ in range(rng.randint(4, 8))]
    if rng.random() < 0.3:  # one file that would limit the speed-up
        sizes[rng.randrange(len(sizes))] = 80
    change, undo, is_set = rng.choice(STATES)
    if "need" in kind:
        bodies = [change, f"assert {is_set}"]
    elif "polluter" in kind:
        bodies = [change, undo, f"assert not ({is_set})"]
    else:
        bodies = [(FILE if kind == "a file" else SERVER).format(word) for word in "xy"]
    if kind in KINDS[:2]:
        (file,) = rng.choices(range(len(sizes)), sizes)
        places = [(file, n) for n in sorted(rng.sample(range(sizes[file]), len(bodies)))]
    else:
        places = [
            (file, rng.randrange(sizes[file])) for file in sorted(rng.sample(range(len(sizes)), len(bodies)))
        ]
    planted = dict(zip(places, bodies, strict=True))
    files = {
        file: [
            HEAD,
            *(f"def test_{n}(): {planted.get((file, n), 'time.sleep(0.015)')}\n" for n in range(size)),
        ]
        for file, size in enumerate(sizes)
    }
    (write_suite(folder, files) / "store.py").write_text(STORE)
    return [f"test_{file}.py::test_{n}" for file, n in places]


def is_fixed(kind, tests, record):
    number = {entry["id"]: index for index, entry in enumerate(record["tests"])}
    first, second = (record["tests"][number[test]] for test in tests[:2])
    if any({number[tests[0]], number[tests[1]]} <= set(tie["tests"]) for tie in record["ties"]):
        return True
    if "polluter" in kind:
        return bool(first.get("isolated"))
    return "need" not in kind and not set(first.get("locks", ())).isdisjoint(second.get("locks", ()))


def trial(environments, folder, seed):
    """Returns the kind of fault, whether it was fixed, the seconds of the search, and those of a serial
    run."""
    kind = KINDS[seed % len(KINDS)]
    tests = plant(folder, kind, random.Random(seed))
    with ThreadingHTTPServer(("127.0.0.1", 0), Cell) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        began = time.perf_counter()
        try:
            environments.pytest("ours", folder, "-n2", "--depends-discover", SERVER=address)
            seconds = time.perf_counter() - began
            serial = environments.pytest("ours", folder, "-n0", "--depends-save=r.json", SERVER=address).wall
        except subprocess.CalledProcessError:
            return kind, False, 0, 1
        finally:
            server.shutdown()
    return kind, is_fixed(kind, tests, json.loads((folder / "r.json").read_text())), seconds, serial


def report(environments, folder, options):
    results = defaultdict(list)
    for seed in range(options.faults):
        kind, *result = trial(environments, folder / str(seed), seed)
        results[kind].append(result)
    yield "| fault | fixed | search, median | serial run | within 6 serial runs and 8 s |"
    yield "| --- " * 5 + "|"
    for kind, own in results.items():
        fixed, seconds, serial = zip(*own, strict=True)
        in_time = sum(one <= 6 * other + 8 for one, other in zip(seconds, serial, strict=True))
        times = f"{median(seconds):.1f} s | {median(serial):.1f} s"
        yield f"| {kind} | {sum(fixed)} of {len(own)} | {times} | {in_time} of {len(own)} |"
    yield ""
