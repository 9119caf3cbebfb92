"""Finding a results folder from what the user names, and reading it."""

import logging
import os
from pathlib import Path

from benchyard.analysis.data.view import ResultsView
from benchyard.errors import InputError, shorten
from benchyard.model.plan import RESULTS_MARKER
from benchyard.store.folder import Folder

log = logging.getLogger("benchyard")


def open_folder(path: str | os.PathLike[str]) -> tuple[Folder, ResultsView]:
    """Read a results folder, or the one beside a campaign file, as it stands now. `PATH@TAG` reads a tagged state."""
    folder, tag = locate(os.fspath(path))
    journal_state = folder.journal_state()[0] if tag is None else folder.tagged(tag)
    plan = folder.plan(journal_state)
    kept = folder.path / "definitions" / journal_state.snapshots[-1].definition
    if os.fspath(path).endswith((".yaml", ".yml")) and os.path.isfile(path) and not (kept / Path(path).name).exists():
        log.warning(f"{folder.path} was last run from another file than {os.fspath(path)}. Do two share a `name`?")
    return folder, ResultsView(folder.path, plan, journal_state, plan.points)


def locate(text: str) -> tuple[Folder, str | None]:
    """The folder that a path stands for, and the tag after its @."""
    tag = None
    if not os.path.exists(text) and "@" in os.path.basename(text):
        text, _, tag = text.rpartition("@")
    path = Path(text)
    if os.path.isfile(path) and os.path.exists(path.parent / RESULTS_MARKER):
        path = path.parent
    elif os.path.isfile(path):
        from benchyard.api.source import CampaignSource

        path = CampaignSource.from_file(path).results_folder()
    elif not os.path.exists(path):
        raise InputError(f"there is no campaign file or results folder {text}. Check the path.")
    elif not os.path.lexists(path / RESULTS_MARKER):
        markers = (*path.glob(f"*/{RESULTS_MARKER}"), *path.glob(f"results/*/{RESULTS_MARKER}"))
        if below := sorted(str(marker.parent) for marker in markers):
            raise InputError(f"{path} is no results folder. Name one of those in it: {shorten(', '.join(below), 500)}")
    return Folder(path), tag


def narrowed_view(view: ResultsView, where: str | None) -> ResultsView:
    from benchyard.analysis.data.grouping import narrowed
    from benchyard.analysis.data.where import Where

    return narrowed(view, None if where is None else Where(view.plan, where, sees_metrics=True))
