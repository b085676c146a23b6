"""`xdepends report`, also run as `python -m pytest_xdepends report`: one verdict from many jobs' records."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .ext.reports import outputs
from .ext.reports.merging import combine, merged_lines
from .ext.reports.timing import span_of
from .graph.edges import gc_paused
from .graph.text import count, have_changed
from .options import OUTPUTS
from .record import verdict
from .record.code import code_in_checkout, edits_since
from .record.decoding import RecordError
from .record.format import load, load_all
from .record.model import Record

NOT_GREEN, UNUSABLE = 1, 2  # exit codes; the second is also that of a wrong option


@gc_paused()
def main(arguments: Sequence[str] | None = None) -> int:
    """Merge the records, write and print the reports, and return the exit code."""
    options = _parser().parse_args(arguments)
    wanted = {
        kind: getattr(options, kind) for kind in (*OUTPUTS, "junitxml", "durations") if getattr(options, kind)
    }
    try:
        records = load_all(options.records)
        outputs.check(wanted, "--")
        _check_saving(wanted.get("save"), records)
        record = _merged(records)
        faults = [*record.faults, *_other_code(records), *_further_faults(record, options)]
        record = record._replace(faults=faults, may_be_incomplete=options.complete is False)
        for kind, path in wanted.items():
            outputs.write(kind, path, record, Path.cwd().name)
    except (RecordError, outputs.OutputError, OSError) as error:
        print(f"xdepends: {error}", file=sys.stderr)
        return UNUSABLE
    lines = [*merged_lines(record), *(f"wrote {path}" for path in wanted.values())]
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as with `| head`; Python would try to flush again on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if any(verdict.objections(record)):
        return NOT_GREEN
    return 0


def _check_saving(path: Path | None, records: Mapping[Path, Record]) -> None:
    """Refuse a `--save` that would replace the record of a job that is not merged.

    With its value forgotten, `--save` would take the first job's record, and lose it.
    """
    if path and path.is_file() and path.stat().st_size and not any(map(path.samefile, records)):
        if not load(path).jobs:
            raise outputs.OutputError(
                f"--save will not replace {path}, the record of a job that is not merged here"
            )


def _other_code(records: Mapping[Path, Record]) -> Iterator[str]:
    """Yield a fault if a record is of other code than this checkout.

    A job that could not start leaves such a record.
    """
    now = code_in_checkout(Path.cwd())
    if now is None:
        return
    for path, record in records.items():
        if record.commit and record.commit != now.commit:
            yield f"{path} is of the commit {record.commit[:12]}, but this checkout has {now.commit[:12]}"
            return
        if edited := edits_since(record.code, now, Path.cwd()):
            yield f"{path} is of other code than this checkout: {have_changed(edited)}"
            return


def _further_faults(record: Record, options: argparse.Namespace) -> Iterator[str]:
    """Yield the reasons for exit code 1 that `--complete` and `--fail-on-flaky` add."""
    if options.complete and not record.selected_stages:
        yield from (f"--complete: {text}" for text in verdict.stage_faults(record))
    if options.complete and (missed := verdict.in_no_job(record)):
        yield f"--complete: {count(len(missed), 'test')} ran in no job"
    if options.fail_on_flaky and (flaky := verdict.flaky_lines(record.tests)):
        yield f"--fail-on-flaky: {count(len(flaky), 'test')} passed only after a failure"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("xdepends", description="Tools for the run records of pytest-xdepends.")
    about = "merge the records of shards, stages and retries into one result"
    report = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "report",
        help=about,
        description=f"{about.capitalize()}. Exits 1 if anything failed, was blocked by a failure or was left"
        " unrun, if a shard or stage is missing, or if a record is of other code than the checkout. Exits 2"
        " if a file cannot be used.",
    )
    report.add_argument(
        "records", nargs="+", type=Path, metavar="RECORD", help="a file, a folder or a pattern"
    )
    for kind, option in OUTPUTS.items():
        report.add_argument(f"--{kind}", type=Path, metavar="FILE", help=option.in_report)
    report.add_argument("--junitxml", type=Path, metavar="FILE", help="write JUnit XML with each test once")
    report.add_argument(
        "--durations", type=Path, metavar="FILE", help="write the times alone, for --depends-durations"
    )
    report.add_argument(
        "--complete",
        action=argparse.BooleanOptionalAction,
        help="exit 1 also if a collected test ran in no job; --no-complete accepts missing shards and stages",
    )
    report.add_argument(
        "--fail-on-flaky", action="store_true", help="exit 1 if a test passed only on a retry"
    )
    return parser


def _merged(records: Mapping[Path, Record]) -> Record:
    path_of = {record.run: path for path, record in reversed(list(records.items()))}  # a copy counts once
    paths = list(path_of.values())
    jobs = {name: records[path] for name, path in zip(_job_names(paths), paths, strict=True)}
    return combine(jobs)._replace(findings=_findings(jobs))


def _job_names(files: Sequence[Path]) -> list[str]:
    """Return a name for each job: that of its file, with as much of the path as tells it from the others."""
    paths = [file.resolve() for file in files]
    stems = [path.stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    top = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(top).with_suffix("").as_posix() for path in paths]


def _findings(jobs: Mapping[str, Record]) -> list[str]:
    """Return what limited the time of the longest job."""
    spans = {name: span_of(record) for name, record in jobs.items()}
    name = max(spans, key=spans.__getitem__)
    record = jobs[name]
    if record.jobs:
        return list(record.findings)
    if spans[name]:
        return [f"the longest job, {name}, took {spans[name]:.2f}s", *record.findings]
    return []


if __name__ == "__main__":
    sys.exit(main())
