"""The two pipelines of docs/ci.md, played out with each job in a fresh folder."""

import re
import shutil
import signal
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml

from support import DOCS, TIMEOUT, Project, heed_ctrl_c

WORKFLOWS = re.findall(r"```yaml\n(.*?)```", (DOCS / "ci.md").read_text(encoding="utf-8"), re.DOTALL)
GITHUB, GITLAB = map(yaml.safe_load, WORKFLOWS)
FAULT = """
def pytest_runtest_call(item):
    if item.name == {name!r}:
        {fault}
"""
BREAKS = 'pytest.fail("it broke")'
HANGS = 'import probe; probe.meet("running", "never")'


class Job:
    def __init__(self, folder, name, fault=BREAKS, **variables):
        project = Project(folder).copy_shop()
        project.probe.mkdir()
        self.project = project
        self.root = project.root
        self.is_green = True
        self.output = ""
        with open(self.root / "tests" / "conftest.py", "a") as conftest:
            conftest.write(FAULT.format(name=name, fault=fault))
        self._environment = project.environment(
            PYTEST_ADDOPTS="-pxdist -pxdepends", PYTEST_XDIST_AUTO_NUM_WORKERS="2", **variables
        )
        self._environment["PATH"] = f"{Path(sys.executable).parent}:{self._environment['PATH']}"

    def start(self, *lines):
        """As both services do it, from a file. With `-c`, bash would `exec` a lone command by itself."""
        script = self.root.parent / "step.sh"
        script.write_text("".join(f"{line}\n" for line in lines if not line.startswith("pip install")))
        return subprocess.Popen(
            ["bash", "-e", script],
            cwd=self.root,
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            preexec_fn=heed_ctrl_c,
        )

    def finish(self, process):
        with process:
            try:
                self.output += process.communicate(timeout=TIMEOUT)[0]
            finally:
                process.kill()
        self.is_green &= process.returncode == 0

    def run(self, *lines):
        self.finish(self.start(*lines))

    def pack(self, patterns):
        found = [path for pattern in patterns for path in self.root.glob(pattern.rstrip("/"))]
        files = [file for path in found for file in (path, *path.rglob("*")) if file.is_file()]
        return {file.relative_to(self.root): file for file in files}

    def unpack(self, files, folder="."):
        for name, file in files.items():
            (self.root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, self.root / folder / name)


def github_step(job, step, artifacts):
    action, given = step.get("uses", "").partition("@")[0], step.get("with", {})
    if "run" in step:
        job.run(step["run"])
    elif action == "actions/upload-artifact":
        files = job.pack([given["path"]])
        artifacts[given["name"]] = {name.relative_to(given["path"]): file for name, file in files.items()}
    elif action == "actions/download-artifact":
        for name in artifacts:
            if fnmatch(name, given["pattern"]):
                job.unpack(artifacts[name], given["path"])


def github(folder, fault):
    artifacts, jobs = {}, {}
    for name, written in GITHUB["jobs"].items():
        if "if" not in written and not all(job.is_green for job in jobs.values()):
            continue
        for shard in written.get("strategy", {}).get("matrix", {}).get("shard", [""]):
            text = yaml.safe_dump(written, width=1000).replace("${{ matrix.shard }}", str(shard))
            job = Job(folder / f"{name}{shard}", fault, GITHUB_STEP_SUMMARY="summary.md")
            for step in yaml.safe_load(text)["steps"]:
                if job.is_green or step.get("if") == "always()":
                    github_step(job, step, artifacts)
            jobs[f"{name}{shard}"] = job
    return jobs


def gitlab(folder, fault):
    artifacts, jobs = {}, {}
    for name in GITLAB["stages"]:
        written = GITLAB["default"] | GITLAB[name]
        if written.get("when") != "always" and not all(job.is_green for job in jobs.values()):
            continue
        total, earlier = written.get("parallel", 1), dict(artifacts)
        for index in range(1, total + 1):
            label = f"{name}{index}" if total > 1 else name
            job = jobs[label] = Job(folder / label, fault, CI_NODE_INDEX=str(index), CI_NODE_TOTAL=str(total))
            job.unpack(earlier)
            job.run(*written["script"])
            assert written["artifacts"]["when"] == "always"
            artifacts.update(job.pack(written["artifacts"]["paths"]))
    return jobs


@pytest.mark.parametrize("pipeline", [github, gitlab])
def test_a_pipeline_is_red_after_a_failure_and_else_runs_every_test(tmp_path, pipeline):
    verdict = pipeline(tmp_path / "first", "test_migrate")["verdict"]
    assert not verdict.is_green
    assert "tests/test_db.py::test_migrate (failed)" in verdict.output and "run in no job" in verdict.output
    assert "it broke" in (verdict.root / "out" / "junit.xml").read_text(encoding="utf-8")

    jobs = pipeline(tmp_path / "second", "no test")
    assert [job.output for job in jobs.values() if not job.is_green] == []
    assert "29 tests in 4 jobs: 29 passed" in jobs["verdict"].output


def test_no_command_has_more_than_three_of_our_options():
    steps = [step.get("run", "") for job in GITHUB["jobs"].values() for step in job["steps"]]
    steps += [line for name in GITLAB["stages"] for line in GITLAB[name]["script"]]
    assert max(step.count(" --") for step in steps) == 3


def test_githubs_first_signal_stops_the_service_and_leaves_a_record(tmp_path):
    job = Job(tmp_path, "test_health", HANGS)
    process = job.start(*(step["run"] for step in GITHUB["jobs"]["smoke"]["steps"] if "run" in step))
    job.project.wait_for("running")
    process.send_signal(signal.SIGINT)  # to the step's own process alone
    job.finish(process)
    record = job.project.json("out/smoke.json")
    assert record["exit_status"] == 2 and record["fixtures"][0]["verdict"] == "passed"
    assert "cleanups that did not run" not in job.output


@pytest.mark.skipif(not shutil.which("actionlint"), reason="it needs actionlint on PATH, as .ci/run has it")
def test_the_workflows_pass_actionlint(tmp_path):
    (tmp_path / "manual.yml").write_text(WORKFLOWS[0], encoding="utf-8")
    own = DOCS.parent.glob(".github/workflows/*.yml")
    done = subprocess.run(["actionlint", tmp_path / "manual.yml", *own], capture_output=True, timeout=TIMEOUT)
    assert (done.returncode, done.stdout) == (0, b"")
