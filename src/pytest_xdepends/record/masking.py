"""The one place where values are kept out of a record's texts. Every report is made from what this
returns."""

from __future__ import annotations

from ..core.results import NOT_RUN, Cause
from ..core.secrets import Masker
from .model import Entry, Record


def masked_record(record: Record, mask: Masker) -> Record:
    """The entries of earlier runs were masked when their own records were made."""
    return record._replace(
        tests=[masked_entry(entry, mask) for entry in record.tests],
        fixtures=[masked_entry(entry, mask) for entry in record.fixtures],
        files=[masked_entry(entry, mask) for entry in record.files],
        problems=list(map(mask, record.problems)),
        faults=list(map(mask, record.faults)),
    )


def masked_entry(entry: Entry, mask: Masker) -> Entry:
    if not (entry.reason or entry.errors or entry.failed_attempts or entry.properties):
        return entry
    cause, reason = _masked_cause(entry.cause, mask), entry.reason
    if entry.cause and cause:  # the rest of its reason is ids
        reason = reason.replace(str(entry.cause), str(cause))
    elif entry.verdict != NOT_RUN:
        reason = mask(reason)
    return entry._replace(
        cause=cause,
        reason=reason,
        errors=list(map(mask, entry.errors)),
        failed_attempts=list(map(mask, entry.failed_attempts)),
        retried=mask(entry.retried),
        traceback=mask(entry.traceback),
        output=mask(entry.output),
        properties=[(name, mask(value)) for name, value in entry.properties],
    )


def _masked_cause(cause: Cause | None, mask: Masker) -> Cause | None:
    return cause and cause._replace(detail=mask(cause.detail))
