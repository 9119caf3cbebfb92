"""Finding a results folder from what the user names, and reading it."""

import logging
import os
from pathlib import Path

from benchyard.analysis.data.view import ResultsView
from benchyard.errors import InputError, shorten
from benchyard.model.plan import RESULTS_MARKER
from benchyard.store.folder import Folder
from benchyard.store.index import Index
from benchyard.store.state import JournalState

log = logging.getLogger("benchyard")


def open_folder(path: str | os.PathLike[str]) -> tuple[Folder, ResultsView]:
    """Read a results folder, or the one beside a campaign file, as it stands now. `PATH@TAG` reads a tagged state."""
    folder, tag = locate(os.fspath(path))
    return folder, _read(os.fspath(path), folder, tag)


def _read(path: str, folder: Folder, tag: str | None) -> ResultsView:
    journal_state = folder.journal_state()[0] if tag is None else folder.tagged(tag)
    plan = folder.plan(journal_state)
    _warn_of_other_file(path, folder, journal_state)
    return ResultsView(folder.path, plan, journal_state, plan.points)


def open_lazily(path: str) -> tuple[Folder, ResultsView]:
    """As `open_folder`, for a view that is used at once. A large journal is read only for what its index lacks."""
    folder, tag = locate(path)
    index = Index.current(folder.journal) if tag is None else None
    if not index:
        return folder, _read(path, folder, tag)
    from benchyard.store.outline import OUTLINE_ENTRY, LazyJournalState, Outline

    journal_state: JournalState
    if outline := index.get(OUTLINE_ENTRY, Outline):
        journal_state = LazyJournalState(outline, folder)
        plan = outline.lazy_plan(folder, journal_state)
    else:
        journal_state, damaged = folder.journal_state()
        plan = folder.plan(journal_state)
        # Damage that no `run` has reported yet is warned of at each reading.
        if damaged > journal_state.snapshots[-1].damaged or not index.is_current():
            index = None
        else:
            index.put(OUTLINE_ENTRY, Outline.of(journal_state, plan))
    _warn_of_other_file(path, folder, journal_state)
    return folder, ResultsView.of_whole(folder.path, plan, journal_state, index)


def _warn_of_other_file(path: str, folder: Folder, journal_state: JournalState) -> None:
    kept = folder.path / "definitions" / journal_state.snapshots[-1].definition
    if path.endswith((".yaml", ".yml")) and os.path.isfile(path) and not (kept / Path(path).name).exists():
        log.warning(f"{folder.path} was last run from another file than {path}. Do two share a `name`?")


def locate(text: str) -> tuple[Folder, str | None]:
    """The folder that a path stands for, and the tag after its @."""
    tag = None
    if not os.path.exists(text) and "@" in os.path.basename(text):
        text, _, tag = text.rpartition("@")
    path = Path(text)
    if os.path.isfile(path) and os.path.exists(path.parent / RESULTS_MARKER):
        path = path.parent
    elif os.path.isfile(path):
        path = _results_of_campaign(path)
    elif not os.path.exists(path):
        name, _, named_path = text.partition("=")
        advice = f"Leave out `{name}=`, as no name is taken here." if os.path.exists(named_path) else "Check the path."
        raise InputError(f"there is no campaign file or results folder {text}. {advice}")
    elif not os.path.lexists(path / RESULTS_MARKER):
        markers = (*path.glob(f"*/{RESULTS_MARKER}"), *path.glob(f"results/*/{RESULTS_MARKER}"))
        if below := sorted(str(marker.parent) for marker in markers):
            raise InputError(f"{path} is no results folder. Name one of those in it: {shorten(', '.join(below), 500)}")
    return Folder(path), tag


def _results_of_campaign(path: Path) -> Path:
    from benchyard.api.source import CampaignSource

    try:
        return CampaignSource.from_file(path).results_folder()
    except InputError:
        parser = None if path.suffix.lower() in (".yaml", ".yml") else _harness_of(path)
        if parser is None:
            raise
    advice = f"Give two such files to `benchyard compare`, or run the harness in a campaign with `parsers: [{parser}]`."
    raise InputError(f"{path} is from {parser}, and is no campaign file. {advice}")


def _harness_of(path: Path) -> str | None:
    """The parser of the benchmark harness that wrote the file, if one did."""
    from benchyard.api import harness_files

    try:
        file = harness_files.read_file(str(path))
    except InputError:
        return None
    return file.parser if file else None


def is_live(folder: Folder, view: ResultsView) -> bool:
    """Whether a controller is at work on any of the results. `folder` is that of a view which has no sources."""
    folders = [Folder(own.path) for own in view.sources().values()] or [folder]
    return any(one.controller() for one in folders)


def narrowed_view(view: ResultsView, where: str | None) -> ResultsView:
    from benchyard.analysis.data.grouping import narrowed
    from benchyard.analysis.data.where import Where

    return narrowed(view, None if where is None else Where(view.plan, where, sees_metrics=True))
