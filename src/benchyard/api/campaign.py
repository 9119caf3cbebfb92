"""A campaign: plan it, and run it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchyard.api.results import Results
from benchyard.api.run_options import RunOptions
from benchyard.api.source import CampaignSource, Names, PathLike
from benchyard.campaign import definition, document
from benchyard.campaign.document import MapNode
from benchyard.errors import SiteError


def load(path: PathLike) -> "Campaign":
    """Read a campaign file. Raises InputError, with the file and line, if it is wrong."""
    campaign = Campaign.__new__(Campaign)  # its constructor takes only the keys of a campaign
    campaign._source = CampaignSource.from_file(path)
    return campaign


class Campaign:
    """A campaign from keyword arguments, which are the keys of a campaign file.

    Paths are relative to the current folder. Nothing is written until `run`.
    """

    def __init__(self, **settings: Any) -> None:
        table = document.from_python(settings, "Campaign")
        assert isinstance(table, MapNode)
        self._source = CampaignSource(definition.from_table(table, Path.cwd()))

    @property
    def name(self) -> str:
        return self._source.definition.name

    def __repr__(self) -> str:
        return f"<benchyard.Campaign {self.name}>"

    def plan(
        self,
        *,
        site: Names = None,
        task: Names = None,
        where: str | None = None,
        set: Mapping[str, Any] | None = None,
    ) -> list[dict[str, Any]]:
        """The points that `run` would measure with these arguments, in order, as `{"task": ..., "params": ...}`."""
        return self._source.points(site, task, where, set)

    def run(
        self,
        *,
        output: PathLike | None = None,
        site: Names = None,
        jobs: int | None = None,
        task: Names = None,
        where: str | None = None,
        set: Mapping[str, Any] | None = None,
        repeat: int | None = None,
        retry_failed: bool = False,
        rerun: Names = None,
        fresh: bool = False,
        reuse: bool = False,
        tag: str | None = None,
        rehearse: bool = False,
        submit: bool = False,
    ) -> Results:
        """Run what is missing; the arguments are the options of `benchyard run`.

        Failed runs raise nothing: see `Results.ok`. Ctrl-C stops the runs in order, then raises KeyboardInterrupt.
        With `submit`, it returns once the scheduler has the campaign, and raises SiteError if that has only a part.
        """
        from benchyard.api.launch import Launch

        options = RunOptions(
            output=output,
            site=site,
            jobs=jobs,
            task=task,
            where=where,
            set=set,
            repeat=repeat,
            retry_failed=retry_failed,
            rerun=rerun,
            fresh=fresh,
            reuse=reuse,
            tag=tag,
            rehearse=rehearse,
            submit=submit,
        )
        outcome = Launch(self._source, options).run()
        if outcome.was_interrupted:
            raise KeyboardInterrupt
        if outcome.unsubmitted:
            raise SiteError(outcome.unsubmitted)
        return outcome.results

    def bisect(
        self,
        commits: str,
        *,
        metric: str | None = None,
        task: str | None = None,
        where: str | None = None,
        set: Mapping[str, Any] | None = None,
        param: str | None = None,
        site: Names = None,
        jobs: int | None = None,
        output: PathLike | None = None,
        max_repeat: int | None = None,
        min_change: float | None = None,
        fresh: bool = False,
        reuse: bool = False,
    ) -> dict[str, Any]:
        """Find the commit in `GOOD..BAD` that changed a metric; the arguments are the options of `benchyard bisect`.

        Returns what `--format json` prints. Its `commit` is None unless one was found. `min_change` is a share: 0.02.
        """
        from benchyard.api.bisecting import Bisecting, BisectOptions

        options = RunOptions(
            output=output, site=site, jobs=jobs, task=task, where=where, set=set, fresh=fresh, reuse=reuse
        )
        own = BisectOptions(commits, metric, param, max_repeat, min_change)
        return Bisecting(self._source, options, own).run().row
