"""A results folder: read it, stop its campaign, clean it."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchyard.analysis.data.labels import timestamp
from benchyard.analysis.data.view import SOURCE, ResultsView
from benchyard.api.opening import is_live, narrowed_view, open_folder
from benchyard.api.table import COMPARISON_FIELDS, Table
from benchyard.errors import InputError, Place, unknown
from benchyard.model.site import SiteKind
from benchyard.store.folder import Folder

if TYPE_CHECKING:
    from benchyard.api.host_verdicts import HostTable
    from benchyard.api.scaling import ScalingTable
    from benchyard.store.cleaning import Freed

log = logging.getLogger("benchyard")
_Path = str | os.PathLike[str]


def open_results(path: _Path | Sequence[_Path] | Mapping[str, _Path]) -> "Results":
    """Read a results folder, or the one beside a campaign file, as it stands now. `PATH@TAG` reads a tagged state.

    A list of paths, or a dict of them by name, is read as one, with a `source` in each row.
    """
    if isinstance(path, str | os.PathLike):
        return Results(*open_folder(path))
    from benchyard.api import sources

    return Results(*sources.open_named(path if isinstance(path, Mapping) else sources.paths_by_name(path)))


class Results:
    """The current runs of a results folder when it was opened. Get one from `open_results` or `Campaign.run`."""

    def __init__(self, folder: Folder, view: ResultsView) -> None:
        self._first_folder = Folder(folder.path.absolute())  # the caller may change folders
        self._view = view

    def __repr__(self) -> str:
        return f"<benchyard.Results {self._view.path}>"

    @property
    def path(self) -> Path:
        """The results folder, or the nearest that holds several. A row's `dir` is relative to it, or absolute."""
        return self._view.path if self._view.has_sources else self._first_folder.path

    @property
    def _folder(self) -> Folder:
        if self._view.has_sources:
            raise InputError("this works on one results folder. Open that by itself, with no name.")
        return self._first_folder

    @property
    def ok(self) -> bool:
        """Whether every run has passed or was skipped, and something was measured."""
        is_unfinished = self._view.has("pending", "running") or self._view.is_search_unfinished
        return not is_unfinished and not self._view.has_failed

    def rows(self) -> list[dict[str, Any]]:
        """One dict per run, as `benchyard export --format json` prints them."""
        return list(self._view.rows())

    def summary(
        self,
        metric: str | Sequence[str] = (),
        *,
        where: str | None = None,
        by: str | Sequence[str] = (),
        sort: str | None = None,
        top: int | None = None,
        pareto: str | Sequence[str] = (),
    ) -> Table:
        """One dict per point and metric, as `benchyard summary --format json` prints them."""
        from benchyard.analysis.data.grouping import summary_rows
        from benchyard.analysis.data.ordering import Ordering, select

        chosen = select(self._view, _listed(metric), where, _listed(by), Ordering(sort, top, _listed(pareto)))
        rows = list(summary_rows(self._view, chosen.groups))
        if self._view.has_searches and not by:
            from benchyard.analysis.comparisons.search_outcome import standings

            by_digest = standings(chosen.view)
            for row, group in zip(rows, chosen.groups, strict=True):
                standing = by_digest.get(group.point.digest)
                row["standing"] = standing.value if standing else None
        return Table(rows, chosen.notes)

    def winners(self) -> Table:
        """One dict for the winner of each search, or for each point of its front. `notes` has the answer in words."""
        from benchyard.analysis.comparisons.search_outcome import search_outcomes, winner_rows
        from benchyard.analysis.wording.search_answer import search_answer

        if not self._view.has_searches:
            raise InputError(
                'no task has the key `search`. For the best points of a sweep, use summary(sort="METRIC").'
            )
        rows = [row for outcome in search_outcomes(self._view) for row in winner_rows(outcome)]
        return Table(rows, search_answer(self._view).lines)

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

        if old is not None and not isinstance(old, Results):
            old = open_results(old)
        earlier = None if old is None else old._view
        found = compare_results.compare(self._view, metric, baseline, old=earlier, where=where)
        rows = [self._view.published(comparison.row()) for comparison in found]
        fields = (SOURCE, *COMPARISON_FIELDS) if self._view.has_sources else COMPARISON_FIELDS
        return Table(rows, comparison_notes.notes(found, self._view, earlier), fields)

    def history(self, *, over: str | None = None, metric: str | Sequence[str] = (), where: str | None = None) -> Table:
        """One dict per change over the snapshots, or along `over`, as `benchyard history --format json` prints them."""
        from benchyard.api.history import HistoryReport, SeriesChoice

        choice = SeriesChoice(_listed(metric), where, over)
        return HistoryReport(self._folder, self._view.journal_state.position, choice).changes()

    def scaling(
        self,
        over: str | None = None,
        *,
        metric: str | None = None,
        weak: bool | None = None,
        predict: str | float | Sequence[float] = (),
        where: str | None = None,
    ) -> "ScalingTable":
        """One dict per measured or predicted size, as `benchyard scaling --format json` prints them."""
        from benchyard.api.scaling import ScalingRequest, ScalingTable

        return ScalingTable(self._view, ScalingRequest(over, metric, weak, predict, where))

    def hosts(self, verdict: str | None = None, *, where: str | None = None) -> "HostTable":
        """One dict per tested host and per link that did not pass, as `benchyard hosts --format json` prints them."""
        from benchyard.api.host_verdicts import HostTable

        return HostTable(self._view, verdict, where)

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
        from benchyard.analysis.charts.plot import plot

        return plot(self._view, x, y, color, facet, where)

    def report(
        self,
        old: "Results | str | os.PathLike[str] | None" = None,
        *,
        baseline: str | None = None,
        metric: str | Sequence[str] = (),
        where: str | None = None,
        links_from: str | os.PathLike[str] = ".",
    ) -> str:
        """The HTML page of `benchyard report`. Its links to runs' files work if it is saved in `links_from`."""
        from benchyard.api import comparing, reporting

        options = reporting.ReportOptions(baseline, _listed(metric), where, Path(links_from))
        if old is None:
            return reporting.report(self._first_folder, self._view, options)
        old_name = str(old._view.path) if isinstance(old, Results) else os.fspath(old)
        old_view = old._view if isinstance(old, Results) else open_results(old)._view
        findings = comparing.of_results(old_view, self._view, baseline, options.metrics, where, None)
        return reporting.comparison_report(findings, old_name, self._view.plan.name, options)

    def _repr_html_(self) -> str:
        from benchyard.analysis.report.notebook import overview

        return overview(self._view, live=is_live(self._first_folder, self._view))

    def to_pandas(self, rows: str = "runs") -> Any:
        """A DataFrame of the runs, their summary, or monitors' samples or series; each parameter is a column."""
        if rows == "summary":
            return self.summary().to_pandas()
        return Table(_rows(self._view, rows, also=["summary"])).to_pandas()

    def export(self, format: str = "json", *, rows: str = "runs", where: str | None = None) -> bytes:
        """The runs, or monitors' samples or series, as `benchyard export` writes them."""
        from benchyard.analysis.export import sample_export
        from benchyard.analysis.export.formats import FORMATS
        from benchyard.traces import campaigns

        whole = {"flagperf": sample_export.flagperf, "trace": campaigns.to_trace}
        known = [*FORMATS, *whole]
        if format not in known:
            raise InputError(unknown("format", format, known))
        if format in ("junit", *whole) and rows != "runs":
            raise InputError(f"the format {format} holds runs. Choose csv, parquet or json.", Place("--rows"))
        view = narrowed_view(self._view, where)
        return whole[format](view) if format in whole else FORMATS[format](_rows(view, rows))

    def status(self) -> dict[str, Any]:
        """Counts per task and state, the live controller if any, what was run where, and what its jobs have cost."""
        journal_state = self._view.journal_state
        controller = self._folder.controller()
        last = journal_state.snapshots[-1]
        costs = journal_state.charges.costs(time.time() if controller else None)
        return {
            "name": self._view.plan.name,
            "controller": controller and {"host": controller.host, "pid": controller.pid},
            "submitted": journal_state.is_handed_over and bool(journal_state.leases),
            "tasks": self._view.counts(),
            "tags": list(journal_state.tags),
            "started": timestamp(last.time),
            "version": last.version,
            "git_commit": last.git_commit,
            "git_dirty": last.git_dirty,
            "hosts": dict(journal_state.hosts),
            "jobs": self._folder.jobs(journal_state.leases),
            "cost": [cost.as_dict() for cost in costs],
        }

    def refresh(self) -> "Results":
        """Ask the scheduler, and collect what its jobs have finished. Returns the results as they then stand."""
        from benchyard.api.refreshing import refresh

        refresh(self._folder)
        return open_results(self.path)

    def cancel(self) -> None:
        """Stop the campaign, whichever process runs it, and wait until nothing of it is left. It stays resumable."""
        from benchyard.api.cancelling import cancel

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
        from benchyard.providers import registry
        from benchyard.store.cleaning import clean

        for option, number in (("--keep-attempts", keep_attempts), ("--keep-snapshots", keep_snapshots)):
            if number is not None and number < 1:
                raise InputError("at least 1 must be kept. To drop everything, remove the folder.", Place(option))
        leases = self._view.journal_state.leases.values()
        if (
            any(registry.kind_of(lease.target) is SiteKind.ON_DEMAND for lease in leases)
            and not dry_run
            and not self._folder.controller()
        ):
            log.info("Collecting what an earlier run left in Kubernetes, and deleting its Jobs.")
            self.cancel()
        return clean(self._folder, keep_attempts, keep_snapshots, _listed(untag), dry_run)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _rows(view: ResultsView, kind: str, also: Sequence[str] = ()) -> list[dict[str, Any]]:
    from benchyard.analysis.export import sample_export

    kinds = {"runs": ResultsView.rows, "samples": sample_export.sample_rows, "series": sample_export.figure_rows}
    if kind not in kinds:
        raise InputError(unknown("kind of row", kind, [*kinds, *also]))
    return list(kinds[kind](view))
