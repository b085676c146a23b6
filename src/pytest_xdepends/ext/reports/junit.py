"""A record as JUnit XML, in which each test stands once. It is red wherever the record is."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ...graph.results import FAILED, INTERRUPTED, PASSING, XFAILED
from ...record import verdict
from ...record.model import Entry, Record
from ...record.verdict import first_line

NOT_IN_XML = re.compile("[^\t\n\r\x20-\x7e\x80-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(record: Record, title: str) -> str:
    """Return a record as JUnit XML."""
    others = [
        entry
        for entry in (*record.files, *record.fixtures)
        if entry.is_failure or entry.outcome == INTERRUPTED
    ]
    red = {entry.id for entry in (*record.tests, *others) if entry.is_failure}
    cases = [_case(entry, red) for entry in (*record.tests, *others)]
    for number, fault in enumerate(verdict.faults(record), 1):
        cases.append(Element("testcase", classname="xdepends", name=f"fault {number}", time="0"))
        _add(cases[-1], "error", fault)

    def having(tag: str) -> str:
        return str(sum(case.find(tag) is not None for case in cases))

    totals = {
        "tests": str(len(cases)),
        "failures": having("failure"),
        "errors": having("error"),
        "time": f"{sum(entry.duration or 0.0 for entry in record.tests):.3f}",
    }
    top = Element("testsuites", totals, name=_printable(title))
    suite = SubElement(top, "testsuite", totals, name=_printable(title), skipped=having("skipped"))
    suite.set("timestamp", _printable(record.started))
    suite.extend(cases)
    indent(top)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(top, encoding="unicode")}\n'


def _case(entry: Entry, red: Container[str]) -> Element:
    """Return the element for one test. `red` has the ids of the failures.

    It is named as pytest names it, so that a CI service's history of it goes on.
    """
    bare, bracket, case_id = entry.id.partition("[")
    file, *names = bare.split("::")
    *classes, name = [file.removesuffix(".py").replace("/", "."), *names]
    case = Element(
        "testcase",
        classname=_printable("xdepends" if entry.is_service else ".".join(classes)),
        name=_printable(name + bracket + case_id),
    )
    case.set("time", f"{entry.duration or 0.0:.3f}")
    if entry.properties:
        properties = SubElement(case, "properties")
        for key, value in entry.properties:
            SubElement(properties, "property", name=_printable(key), value=_printable(value))
    for tag, message in _results(entry, red):
        _add(case, tag, message, entry.traceback if entry.is_failure else "")
    for number, message in enumerate(entry.failed_attempts, 1):
        attempt = SubElement(
            case, "flakyFailure" if entry.is_flaky else "rerunFailure", type="failed attempt"
        )
        attempt.set("message", _printable(first_line(message)))
        has_traceback = entry.traceback and number == len(entry.failed_attempts) and not entry.is_failure
        SubElement(attempt, "stackTrace").text = _printable(entry.traceback if has_traceback else message)
    if entry.output:
        SubElement(case, "system-out").text = _printable(entry.output)
    return case


def _results(entry: Entry, red: Container[str]) -> Iterator[tuple[str, str]]:
    """Yield the tag and message of a test's failure, error or skip. A pass has none."""
    if entry.verdict == FAILED:
        yield "failure", entry.failure_text
    elif entry.is_failure:
        yield "error", entry.failure_text
    elif entry.outcome == INTERRUPTED:
        yield "error", f"interrupted after {entry.seconds:.1f}s on {entry.worker}"
    elif entry.cause and entry.cause.failure and entry.cause.id not in red:  # no other case shows that
        yield "failure", entry.reason
    elif entry.verdict == XFAILED:
        yield "skipped", f"expected to fail: {entry.reason}"
    elif entry.verdict not in PASSING:
        yield "skipped", entry.reason or entry.verdict


def _add(case: Element, tag: str, message: str, traceback: str = "") -> None:
    element = SubElement(case, tag, message=_printable(first_line(message)))
    element.text = _printable(traceback or message)


def _printable(text: str) -> str:
    return NOT_IN_XML.sub(lambda match: f"#x{ord(match[0]):02X}", text)
