"""How the commit behind a value of a git parameter is shown."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from benchyard.errors import shorten
from benchyard.model.plan import Revision

_LAST_SECOND = 253_402_300_799  # of the year 9999. A commit may claim any time


def date_of(revision: Revision) -> str:
    """Such as `2026-03-01`, in UTC."""
    return datetime.fromtimestamp(min(max(revision.time, 0), _LAST_SECOND), UTC).date().isoformat()


def subject_of(revision: Revision, width: int = 50) -> str:
    return shorten(revision.subject, width)


def describe(revision: Revision, width: int = 50) -> str:
    """Such as `2026-03-01 Cache the table`."""
    return f"{date_of(revision)} {subject_of(revision, width)}".rstrip()


def commits_field(revisions: Mapping[str, Revision]) -> dict[str, dict[str, str]]:
    """A row's field `commits`, with the full id behind each git parameter. A row that has none lacks the field."""
    if not revisions:
        return {}
    return {"commits": {name: revision.commit for name, revision in revisions.items()}}


def with_commits(labels: Mapping[str, Any], revisions: Mapping[str, Revision]) -> dict[str, Any]:
    """A row's labels, with a date and a subject after each git parameter, named as in `rev.date`."""
    found = {}
    for name, value in labels.items():
        found[name] = value
        if name in revisions:
            found[f"{name}.date"] = date_of(revisions[name])
            found[f"{name}.subject"] = subject_of(revisions[name])
    return found
