"""The two pipelines of docs/ci.md, played out with each job in a fresh folder."""

import re
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml

from support import DOCS, TIMEOUT, Project

GITHUB, GITLAB = map(
    yaml.safe_load, re.findall(r"```yaml\n(.*?)```", (DOCS / "ci.md").read_text(encoding="utf-8"), re.DOTALL)
)
FAULT = """
def pytest_runtest_call(item):
    once = item.config.rootpath / "has-failed"
    if item.name == {name!r} and not once.exists():
        once.touch()
        pytest.fail("it broke")
"""


class Job:
    def __init__(self, folder, fault, **variables):
        project = Project(folder).copy_shop()
        self.root = project.root
        self.is_green = True
        self.output = ""
        with open(self.root / "tests" / "conftest.py", "a") as conftest:
            conftest.write(FAULT.format(name=fault))
        self._environment = project.environment(
            PYTEST_ADDOPTS="-pxdist -pxdepends", PYTEST_XDIST_AUTO_NUM_WORKERS="2", **variables
        )
        self._environment["PATH"] = f"{Path(sys.executable).parent}:{self._environment['PATH']}"

    def run(self, *lines):
        script = "\n".join(line for line in lines if not line.startswith("pip install"))
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.root,
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=TIMEOUT,
        )
        assert done.returncode in (0, 1), done.stdout
        self.output += done.stdout
        self.is_green &= done.returncode == 0

    def pack(self, patterns):
        found = [path for pattern in patterns for path in self.root.glob(pattern.rstrip("/"))]
        files = [file for path in found for file in (path, *path.rglob("*")) if file.is_file()]
        return {file.relative_to(self.root): file for file in files}

    def unpack(self, files, folder="."):
        for name, file in files.items():
            (self.root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, self.root / folder / name)


def github_step(job, step, artifacts, cache):
    action, given = step.get("uses", "").partition("@")[0], step.get("with", {})
    if "run" in step:
        job.run(step["run"])
    elif action == "actions/upload-artifact":
        paths = given["path"].split()
        # An artifact starts below the folder that all its files have in common.
        top = "records" if all(path.startswith("records") for path in paths) else "."
        artifacts[given["name"]] = {name.relative_to(top): file for name, file in job.pack(paths).items()}
    elif action == "actions/download-artifact":
        for name in artifacts:
            if fnmatch(name, given.get("pattern") or given["name"]):
                job.unpack(artifacts[name], given.get("path", "."))
    elif action == "actions/cache/restore":
        job.unpack(cache)
    elif action == "actions/cache/save":
        cache.update(job.pack([given["path"]]))


def github(folder, fault, cache):
    artifacts, jobs = {}, {}
    for name, written in GITHUB["jobs"].items():
        assert "needs" not in written or written["if"] == "always()"
        for shard in written.get("strategy", {}).get("matrix", {}).get("shard", [""]):
            text = yaml.safe_dump(written, width=1000).replace("${{ matrix.shard }}", str(shard))
            own = yaml.safe_load(text)
            variables = {"GITHUB_STEP_SUMMARY": "summary.md", **own.get("env", {})}
            job = jobs[f"{name}{shard}"] = Job(folder / f"{name}{shard}", fault, **variables)
            for step in own["steps"]:
                if job.is_green or step.get("if") == "always()":
                    github_step(job, step, artifacts, cache)
    return jobs


def gitlab(folder, fault, cache):
    artifacts, jobs = {}, {}
    for name in GITLAB["stages"]:
        written, total = GITLAB[name], GITLAB[name].get("parallel", 1)
        assert written["artifacts"]["when"] == "always" and (not jobs or written["when"] == "always")
        policy = written.get("cache", {}).get("policy")
        for index in range(1, total + 1):
            label = f"{name}{index}" if total > 1 else name
            job = jobs[label] = Job(folder / label, fault, CI_NODE_INDEX=str(index), CI_NODE_TOTAL=str(total))
            job.unpack(cache if policy == "pull" else {})
            for other in written.get("dependencies", ()):
                job.unpack(artifacts[other])
            job.run(*written["script"])
            job.run(*written.get("after_script", ()))
            artifacts.setdefault(name, {}).update(job.pack(written["artifacts"]["paths"]))
            cache.update(job.pack(written["cache"]["paths"]) if policy == "push" else {})
    return jobs


@pytest.mark.parametrize("pipeline", [github, gitlab])
def test_a_pipeline_reports_a_failure_and_then_retries_a_flaky_test(tmp_path, pipeline):
    cache = {}
    jobs = pipeline(tmp_path / "first", "test_migrate", cache)
    verdict = jobs["verdict"]
    assert not verdict.is_green
    assert "tests/test_db.py::test_migrate (failed)" in verdict.output
    assert "it broke" in (verdict.root / "summary.md").read_text(encoding="utf-8")

    jobs = pipeline(tmp_path / "second", "test_paying_twice_is_refused[acme]", cache)
    assert [job.output for job in jobs.values() if not job.is_green] == []
    assert sum("1 failed" in jobs[f"integration{shard}"].output for shard in (1, 2)) == 1
    assert (jobs["integration1"].root / "durations" / "last.json").exists()
    assert "31 tests in 4 jobs: 31 passed" in jobs["verdict"].output
