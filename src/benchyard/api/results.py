"""A results folder: read it, stop its campaign, clean it."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchyard.analysis.data.labels import timestamp
from benchyard.analysis.data.view import ResultsView
from benchyard.api.table import Table
from benchyard.errors import InputError, Place, ResultsError, shorten, unknown
from benchyard.model.plan import RESULTS_MARKER
from benchyard.store.folder import Folder, explained
from benchyard.store.lock import BusyError

if TYPE_CHECKING:
    from benchyard.store.cleaning import Freed

log = logging.getLogger("benchyard")
_COMPARED = ("task", "site", "params", "metric", "baseline", "ratio", "verdict", "message")


def open_results(path: str | os.PathLike[str]) -> "Results":
    """Read a results folder, or the one beside a campaign file, as it stands now. `PATH@TAG` reads a tagged state."""
    folder, tag = locate(os.fspath(path))
    journal_state = folder.journal_state()[0] if tag is None else folder.tagged(tag)
    plan = folder.plan(journal_state)
    kept = folder.path / "definitions" / journal_state.snapshots[-1].definition
    if os.fspath(path).endswith((".yaml", ".yml")) and os.path.isfile(path) and not (kept / Path(path).name).exists():
        log.warning(f"{folder.path} was last run from another file than {os.fspath(path)}. Do two share a `name`?")
    return Results(folder, ResultsView(folder.path, plan, journal_state, plan.points))


def locate(text: str) -> tuple[Folder, str | None]:
    tag = None
    if not os.path.exists(text) and "@" in os.path.basename(text):
        text, _, tag = text.rpartition("@")
    path = Path(text)
    if os.path.isfile(path) and os.path.exists(path.parent / RESULTS_MARKER):
        path = path.parent
    elif os.path.isfile(path):
        from benchyard.api.campaign import load

        path = load(path)._output(None)
    elif not os.path.exists(path):
        raise InputError(f"there is no campaign file or results folder {text}. Check the path.")
    elif not os.path.lexists(path / RESULTS_MARKER):
        markers = (*path.glob(f"*/{RESULTS_MARKER}"), *path.glob(f"results/*/{RESULTS_MARKER}"))
        if below := sorted(str(marker.parent) for marker in markers):
            raise InputError(f"{path} is no results folder. Name one of those in it: {shorten(', '.join(below), 500)}")
    return Folder(path), tag


class Results:
    """The current runs of a results folder when it was opened. Get one from `open_results` or `Campaign.run`."""

    def __init__(self, folder: Folder, view: ResultsView) -> None:
        self._folder, self._view = Folder(folder.path.absolute()), view  # the caller may change folders

    def __repr__(self) -> str:
        return f"<benchyard.Results {self._view.path}>"

    @property
    def path(self) -> Path:
        """The results folder. A row's `dir` is relative to it."""
        return self._folder.path

    @property
    def ok(self) -> bool:
        """Whether every run has passed or was skipped, and something was measured."""
        return not self._view.has("pending", "running") and not self._view.has_failed

    def rows(self) -> list[dict[str, Any]]:
        """One dict per run, as `benchyard export --format json` prints them."""
        return list(self._view.rows())

    def summary(
        self, metric: str | Sequence[str] = (), *, where: str | None = None, by: str | Sequence[str] = ()
    ) -> Table:
        """One dict per point and metric, as `benchyard summary --format json` prints them."""
        from benchyard.analysis.data.grouping import summarise

        return Table(summarise(self._view, _listed(metric), where, _listed(by)))

    def compare(
        self,
        old: "Results | str | os.PathLike[str] | None" = None,
        *,
        baseline: str | None = None,
        metric: str | Sequence[str] = (),
        where: str | None = None,
    ) -> Table:
        """One dict per comparison, as `benchyard compare --format json` prints them. Ratios are of these over `old`."""
        from benchyard.analysis.comparisons import compare_results
        from benchyard.analysis.wording import comparison_notes

        earlier = None if old is None else (old if isinstance(old, Results) else open_results(old))._view
        found = compare_results.compare(self._view, metric, baseline, old=earlier, where=where)
        return Table((each.row() for each in found), comparison_notes.notes(found, self._view, earlier), _COMPARED)

    def plot(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        color: str | None = None,
        facet: str | None = None,
        where: str | None = None,
    ) -> Any:
        """The chart of `benchyard plot`, as an Altair object."""
        from benchyard.analysis.charts.choice import plot

        return plot(self._view, x, y, color, facet, where)

    def report(self, *, baseline: str | None = None, metric: str | Sequence[str] = (), where: str | None = None) -> str:
        """The HTML page of `benchyard report`."""
        from benchyard.analysis.report.page import report

        live = bool(self._folder.controller())
        return report(self._view, baseline=baseline, metric=_listed(metric), where=where, live=live)

    def _repr_html_(self) -> str:
        from benchyard.analysis.report.notebook import overview

        return overview(self._view, live=bool(self._folder.controller()))

    def to_pandas(self, rows: str = "runs") -> Any:
        """A DataFrame of the runs, their summary, or monitors' samples or series; each parameter is a column."""
        return (self.summary() if rows == "summary" else Table(_rows(self._view, rows, also=["summary"]))).to_pandas()

    def export(self, format: str = "json", *, rows: str = "runs", where: str | None = None) -> bytes:
        """The runs, or monitors' samples or series, as `benchyard export` writes them."""
        from benchyard.analysis.export import sample_export
        from benchyard.analysis.export.formats import FORMATS
        from benchyard.traces import campaigns

        whole = {"flagperf": sample_export.flagperf, "trace": campaigns.to_trace}
        if format not in (known := [*FORMATS, *whole]):
            raise InputError(unknown("format", format, known))
        if format in ("junit", *whole) and rows != "runs":
            raise InputError(f"the format {format} holds runs. Choose csv, parquet or json.", Place("--rows"))
        view = self._narrowed(where)
        return whole[format](view) if format in whole else FORMATS[format](_rows(view, rows))

    def _narrowed(self, where: str | None) -> ResultsView:
        from benchyard.analysis.data.grouping import narrowed
        from benchyard.analysis.data.where import Where

        return narrowed(self._view, None if where is None else Where(self._view.plan, where))

    def status(self) -> dict[str, Any]:
        """Counts per task and state, the live controller if any, and what was run where."""
        journal_state = self._view.journal_state
        controller = self._folder.controller()
        last = journal_state.snapshots[-1]
        return {
            "name": self._view.plan.name,
            "controller": controller and {"host": controller.host, "pid": controller.pid},
            "tasks": self._view.counts(),
            "tags": list(journal_state.tags),
            "started": timestamp(last.time),
            "version": last.version,
            "git_commit": last.git_commit,
            "git_dirty": last.git_dirty,
            "hosts": dict(journal_state.hosts),
            "jobs": self._folder.jobs(journal_state.leases),
        }

    def cancel(self) -> None:
        """Stop the campaign, whichever process runs it, and wait until nothing of it is left. It stays resumable."""
        cancel(self._folder)

    def clean(
        self,
        *,
        keep_attempts: int = 1,
        keep_snapshots: int | None = None,
        untag: str | Sequence[str] = (),
        dry_run: bool = False,
    ) -> "Freed":
        """Remove the folders of older attempts and snapshots. The answer has their number and size."""
        from benchyard.store.cleaning import clean

        for option, number in (("--keep-attempts", keep_attempts), ("--keep-snapshots", keep_snapshots)):
            if number is not None and number < 1:
                raise InputError("at least 1 must be kept. To drop everything, remove the folder.", Place(option))
        leases = self._view.journal_state.leases.values()
        if (
            any(lease.target.provider == "kubernetes" for lease in leases)
            and not dry_run
            and not self._folder.controller()
        ):
            log.info("Collecting what an earlier run left in Kubernetes, and deleting its Jobs.")
            cancel(self._folder)
        return clean(self._folder, keep_attempts, keep_snapshots, _listed(untag), dry_run)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _rows(view: ResultsView, kind: str, also: Sequence[str] = ()) -> list[dict[str, Any]]:
    from benchyard.analysis.export import sample_export

    kinds = {"runs": ResultsView.rows, "samples": sample_export.sample_rows, "series": sample_export.figure_rows}
    if kind not in kinds:
        raise InputError(unknown("kind of row", kind, [*kinds, *also]))
    return list(kinds[kind](view))


def cancel(folder: Folder) -> bool:
    """Returns whether anything was running."""
    from benchyard.control.controller import Controller
    from benchyard.model.records import Reset
    from benchyard.reuse import unattended
    from benchyard.runtime.session import Session, Watcher
    from benchyard.store import unmasked

    running = False
    while True:
        while folder.controller():
            running = True
            with explained(folder.path):
                folder.cancel_request.touch()
            time.sleep(0.05)
        try:
            with folder.locked() as journal:
                journal_state, _ = folder.journal_state()
                if not journal_state.leases:
                    with explained(folder.path):
                        unmasked.mask_again(folder.path, {})
                    return running
                plan = folder.plan(journal_state)
                if spoiled := unattended.spoiled(folder, plan, journal_state):
                    journal_state.apply(Reset(spoiled))
                    with explained(folder.path):
                        journal.append([Reset(spoiled)])
                Session(folder, journal, Controller(plan, journal_state, []), None, Watcher()).run()
                folder.relink_failures(plan, journal_state)
                if journal_state.leases:
                    raise ResultsError(f"some of the work in {folder.path} could not be reached. Cancel again later.")
                return True
        except BusyError:
            continue
