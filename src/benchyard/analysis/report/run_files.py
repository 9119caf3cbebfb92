"""Links from a run in the report to its folder, and to the files that it left there."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.wording.rerun import rerun_hint
from benchyard.store.access import leads_out
from benchyard.text.printable import printable

_MOST_FILES_OF_A_RUN = 30
_MOST_FILES = 300_000  # of all runs together, to keep the page small
_OWN_FILES = ".benchyard-"  # begins the names of our markers and notes
_ID_PLACE = "\0"  # no command can hold it


def results_folders(view: ResultsView, links_from: Path) -> list[dict[str, Any]]:
    """For each source, where its results are, and the texts before and after a run's id in the hint to rerun it."""
    found = []
    for source, own in (view.sources() or {"": view}).items():
        path = os.path.abspath(own.path)
        rerun = [printable(part) for part in rerun_hint(own, _ID_PLACE).rsplit(_ID_PLACE, 1)]
        found.append({"source": source, "path": printable(path), "href": _href(path, links_from), "rerun": rerun})
    return found


def folder_text(view: ResultsView) -> str:
    """What goes before a run's `dir` to make it absolute."""
    return "" if view.has_sources else f"{os.path.abspath(view.path)}/"


def _href(path: str, links_from: Path) -> str:
    """Relative, so that the link still works if the report is moved together with the results.

    A browser follows `..` by the letter, and not through symbolic links. Where that could matter, it is absolute.
    """
    start = os.path.abspath(links_from)
    if start != os.path.realpath(links_from):
        return Path(path).as_uri()
    return "./" + quote(os.fsencode(os.path.relpath(path, start)))


def listings(view: ResultsView, rows: Sequence[Row]) -> list[list[str] | None]:
    """For each run, the names in its folder as they stand in an address. None where there is no folder to link.

    A file's name may hold a secret, and is not masked. So a campaign with secrets has only links to the folders.
    """
    has_secrets = any(settings.secrets for settings in view.plan.run_settings)
    most_names = 0 if has_secrets else min(_MOST_FILES_OF_A_RUN, _MOST_FILES // max(1, len(rows)))
    return [_listing(view, row["dir"], most_names) if row["dir"] else None for row in rows]


def _listing(view: ResultsView, run_dir: str, most_names: int) -> list[str] | None:
    results = view.results_folder(run_dir)
    if leads_out(results, run_dir):
        return None
    try:
        with os.scandir(os.path.join(results, run_dir)) as entries:
            names = [_name(entry) for entry in entries if _is_linked(entry)]
    except (OSError, ValueError):
        return None
    # A run with many ranks has many logs. What it made itself comes before those.
    names.sort(key=lambda name: (name.startswith(("stdout", "stderr")), name))
    return names[:most_names]


def _is_linked(entry: os.DirEntry[str]) -> bool:
    return not entry.name.startswith(_OWN_FILES) and not entry.is_symlink()


def _name(entry: os.DirEntry[str]) -> str:
    name = quote(os.fsencode(entry.name), safe="")
    return f"{name}/" if entry.is_dir() else name
