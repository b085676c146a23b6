"""The benchmark: `tox -e benchmark`. It prints the tables of docs/benchmarks.md."""

import argparse
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import costs
import discovery
import estimates
import growth
import resources
import scheduler_alone
import spans
import unmarked
from environments import Environments

PARTS = {
    "spans": spans.report,
    "estimates": estimates.report,
    "resources": resources.report,
    "unmarked": unmarked.report,
    "discovery": discovery.report,
    "growth": growth.growth,
    **costs.PARTS,
    "merge": growth.merge,
    "scheduler": scheduler_alone.report,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
parser.add_argument("--seeds", type=int, default=2, help="suites of each shape")
parser.add_argument("--faults", type=int, default=100, help="suites with a planted fault, for discovery")
parser.add_argument("--rounds", type=int, default=5, help="repeats of each comparison of costs")
parser.add_argument("--environments", type=Path, default=Path(".tox/benchmark-rivals"))
parser.add_argument("--baseline", type=Path, help="another checkout of this project, to measure beside it")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"unknown part: {', '.join(sorted(unknown))}")

environments = Environments(options.environments.resolve(), options.baseline and options.baseline.resolve())
print(
    f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()},"
    f" pytest {version('pytest')}, pytest-xdist {version('pytest-xdist')}\n"
)
for name in options.parts or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        for line in PARTS[name](environments, Path(folder), options):
            print(line, flush=True)
