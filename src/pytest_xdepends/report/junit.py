"""A record as JUnit XML, in which each test stands once. It is red wherever the record is."""

from __future__ import annotations

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..core.results import FAILED, PASSING, XFAILED
from ..record import verdict
from ..record.model import Entry, Record
from .totals import first_line

NOT_IN_XML = re.compile("[^\t\n\r\x20-\x7e\x80-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(record: Record, title: str) -> str:
    cases = [_case(entry) for entry in (*record.tests, *(one for one in record.files if one.is_failure))]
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


def _case(entry: Entry) -> Element:
    """Named as pytest names it, so that a service's history of the test goes on."""
    bare, bracket, case_id = entry.id.partition("[")
    file, *names = bare.split("::")
    *classes, name = [file.removesuffix(".py").replace("/", "."), *names]
    case = Element(
        "testcase", classname=_printable(".".join(classes)), name=_printable(name + bracket + case_id)
    )
    case.set("time", f"{entry.duration or 0.0:.3f}")
    for tag, message in _results(entry):
        _add(case, tag, message)
    for message in entry.failed_attempts:
        tag = "flakyFailure" if entry.is_flaky else "rerunFailure"
        _add(case, tag, message).set("type", "failed attempt")
    return case


def _results(entry: Entry) -> Iterator[tuple[str, str]]:
    if entry.verdict == FAILED:
        yield "failure", entry.failure_text
    elif entry.is_failure:
        yield "error", entry.failure_text
    elif entry.verdict == XFAILED:
        yield "skipped", f"expected to fail: {entry.reason}"
    elif entry.verdict not in PASSING:
        yield "skipped", entry.reason or entry.verdict


def _add(case: Element, tag: str, message: str) -> Element:
    element = SubElement(case, tag, message=_printable(first_line(message)))
    element.text = _printable(message)
    return element


def _printable(text: str) -> str:
    return NOT_IN_XML.sub(lambda match: f"#x{ord(match[0]):02X}", text)
