"""Filling in templates. Whatever they are given is escaped, unless the template says otherwise."""

import functools
import re
from typing import Any

import jinja2
from markupsafe import Markup

from benchyard.analysis.data.view import ResultsView
from benchyard.model.records import Status
from benchyard.text.printable import printable
from benchyard.text.units import counted

# Our advice has options between backticks. Other backticks belong to the user's commands, and stay.
_OPTION_WORDS = (
    *(
        "benchyard",
        "better",
        "budget",
        "compare",
        "expect",
        "fail_patterns",
        "final_repeat",
        "finalists",
        "hosts",
        "inputs",
        "max",
    ),
    *("precision", "process", "repeat", "resources", "run", "scaling", "search", "service", "setup", "slots", "wait"),
    *("source", "summary", "tune", "warmup"),
)
_OPTION = re.compile(rf"`((?:--\w+|{'|'.join(_OPTION_WORDS)})\b[^`]*)`")
_STATUS_ORDER: tuple[Status, ...] = ("passed", "failed", "cancelled", "skipped", "running", "pending")


def _with_code(text: str) -> Markup:
    """The text as HTML, with our options set as code."""
    pieces = _OPTION.split(printable(text))
    pieces[1::2] = [Markup("<code>{}</code>").format(option) for option in pieces[1::2]]
    return Markup().join(pieces)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(counted=counted, code=_with_code, number="{:,}".format)
    return environment


def fill(template: str, /, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def run_counts(view: ResultsView, live: bool) -> dict[str, Any]:
    """The runs in each state that occurs, by task and in all, and what to say if some have not ended."""
    by_task = view.counts()
    totals = {status: sum(counts[status] for counts in by_task.values()) for status in _STATUS_ORDER}
    total = sum(totals.values())
    open_runs = sum(totals[status] for status in ("cancelled", "running", "pending"))
    state = "Still running" if live else "Not finished"
    progress = f"{state}: {total - open_runs:,} of {counted(total, 'run')} have ended, so the figures may change."
    return {
        "total": total,
        "counts": {status: count for status, count in totals.items() if count},
        "counts_by_task": by_task,
        "progress": progress if open_runs else None,
    }
