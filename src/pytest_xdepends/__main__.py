"""`xdepends report`, also run as `python -m pytest_xdepends report`: one verdict from many jobs' records."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .core.gc import gc_paused
from .core.results import FAILING
from .core.text import count, some
from .options import OUTPUTS
from .record import verdict
from .record.checks import RecordError
from .record.combine import combine
from .record.format import load_all
from .record.model import Entry, Record
from .report import outputs, totals
from .report.timing import span_of

MOST_CAUSES = 50
MOST_ERRORS = 3  # of one test
UNUSABLE = 2  # the exit code, as for a wrong option


@gc_paused()
def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    wanted = {kind: getattr(options, kind) for kind in (*OUTPUTS, "junitxml") if getattr(options, kind)}
    try:
        records = load_all(options.records)
        outputs.check(wanted, "--")
        record = _merged(records)
        record = record._replace(faults=[*record.faults, *_further_faults(record, options)])
        for kind, path in wanted.items():
            outputs.write(kind, path, record, Path.cwd().name)
    except (RecordError, outputs.OutputError, OSError) as error:
        print(f"xdepends: {error}", file=sys.stderr)
        return UNUSABLE
    lines = [*_lines(record), *(f"wrote {path}" for path in wanted.values())]
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as with `| head`; Python would try to flush again on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(any(verdict.objections(record)))


def _further_faults(record: Record, options: argparse.Namespace) -> Iterator[str]:
    if options.complete and (missed := verdict.in_no_job(record)):
        yield f"--complete: {count(len(missed), 'test')} ran in no job"
    if options.fail_on_flaky and (flaky := totals.flaky_lines(record.tests)):
        yield f"--fail-on-flaky: {count(len(flaky), 'test')} passed only after a failure"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("xdepends", description="Tools for the run records of pytest-xdepends.")
    about = "merge the records of shards, stages and retries into one verdict"
    report = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "report",
        help=about,
        description=f"{about.capitalize()}. Exits 1 if anything failed, was blocked by a failure or was left"
        " unrun, or if a shard is missing, and 2 if a file is no use.",
    )
    report.add_argument(
        "records", nargs="+", type=Path, metavar="RECORD", help="a file, a folder or a pattern"
    )
    for kind, option in OUTPUTS.items():
        report.add_argument(f"--{kind}", type=Path, metavar="FILE", help=option.in_report)
    report.add_argument("--junitxml", type=Path, metavar="FILE", help="write JUnit XML with each test once")
    report.add_argument("--complete", action="store_true", help="exit 1 if a collected test ran in no job")
    report.add_argument(
        "--fail-on-flaky", action="store_true", help="exit 1 if a test passed only on a retry"
    )
    return parser


def _merged(records: Mapping[Path, Record]) -> Record:
    """A job is named by its file, with as much of the path as tells it from the others."""
    once = {record.run: path for path, record in reversed(list(records.items()))}
    paths = [path.resolve() for path in once.values()]
    are_stems_enough = len({path.stem for path in paths}) == len(paths)
    top = ""
    if not are_stems_enough:
        top = os.path.commonpath([path.parent for path in paths])
    names = [
        path.stem if are_stems_enough else path.relative_to(top).with_suffix("").as_posix() for path in paths
    ]
    jobs = dict(zip(names, map(records.__getitem__, once.values()), strict=True))
    return combine(jobs)._replace(findings=_findings(jobs))


def _findings(jobs: Mapping[str, Record]) -> list[str]:
    """What limited the time of the longest job."""
    spans = {name: span_of(record) for name, record in jobs.items()}
    name = max(spans, key=spans.__getitem__)
    record = jobs[name]
    if record.jobs:
        return list(record.findings)
    if not record.findings:  # format version 1 has none
        from .report.findings import explained

        record = explained(record, may_replay=False)
    if spans[name]:
        return [f"the longest job, {name}, took {spans[name]:.2f}s", *record.findings]
    return []


def _lines(record: Record) -> Iterator[str]:
    causes, faults = totals.root_causes(record), verdict.faults(record)
    yield (
        f"{count(len(record.tests), 'test')} in {count(len(record.jobs), 'job')}:"
        f" {totals.totals(record.tests)}"
    )
    yield from totals.stage_lines(record.tests)
    for cause in causes[:MOST_CAUSES]:
        message = totals.first_line(cause.message)
        if message:
            yield f"{cause.title}: {message}"
        else:
            yield cause.title
        if cause.node is not None:
            yield from (
                f"  also in {totals.first_line(error)}" for error in _further_errors(record.tests[cause.node])
            )
        if cause.blocked:
            blocked = [record.tests[test].id for test in cause.blocked]
            yield f"  blocked {count(len(blocked), 'test')}: {some(blocked, 3)}"
    if len(causes) > MOST_CAUSES:
        yield f"and {count(len(causes) - MOST_CAUSES, 'more root cause')}"
    yield from (f"flaky: {line}" for line in totals.flaky_lines(record.tests)[:MOST_CAUSES])
    if missed := verdict.in_no_job(record):
        yield f"{count(len(missed), 'test')} collected, but run in no job: {some(missed, MOST_CAUSES)}"
    yield from (
        problem.partition("\n")[0] for problem in record.problems[:MOST_CAUSES] if problem not in faults
    )
    yield from faults
    yield from record.findings


def _further_errors(entry: Entry) -> Sequence[str]:
    """Those that are not the start of its failure's text."""
    if entry.verdict in FAILING:
        return entry.errors[:MOST_ERRORS]
    return entry.errors[1:MOST_ERRORS]


if __name__ == "__main__":
    sys.exit(main())
