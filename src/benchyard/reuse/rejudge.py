"""Applies changed patterns and metrics to the stored output of finished runs."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from benchyard.analysis import judge
from benchyard.analysis.reading.attempt_output import LinkError, SecretError
from benchyard.errors import InputError
from benchyard.model.plan import Plan, Point
from benchyard.model.records import Ended, Record, Reset
from benchyard.runtime import secrets
from benchyard.store.state import JournalState
from benchyard.text.units import counted

log = logging.getLogger("benchyard")


class OutdatedVerdict(NamedTuple):
    """A result that was judged by other rules than those that its point has today."""

    point: Point
    result: Ended
    version: str  # of today's rules


def outdated_verdicts(plan: Plan, journal_state: JournalState, left_out: Collection[int]) -> Iterator[OutdatedVerdict]:
    """Those of all points but the ones `left_out`."""
    versions = [settings.rules.version() for settings in plan.run_settings]
    stored_versions = {run.last.rules for _, run in journal_state.known_runs() if run.last and run.last.n}
    if not stored_versions or len(stored_versions.union(versions)) == 1:
        return
    for index, point in enumerate(plan.points):
        if index in left_out:
            continue
        version = versions[point.run_settings]
        for result in map(journal_state.result, plan.possible_ids(point)):
            if result and result.rules != version:
                yield OutdatedVerdict(point, result, version)


def rejudge(
    plan: Plan, journal_state: JournalState, results: Path, left_out: Collection[int], cancel_request: Path | None
) -> list[Record]:
    """New verdicts, for all points but those `left_out`, and a reset of the runs whose output is gone.

    This can take long. It raises KeyboardInterrupt once the file `cancel_request` exists.
    """
    records: list[Record] = []
    to_redo = []
    for point, result, version in outdated_verdicts(plan, journal_state, left_out):
        if cancel_request and cancel_request.exists():
            raise KeyboardInterrupt
        verdict = _judge_again(plan, point, result, version, results)
        if verdict:
            records.append(verdict)
        else:
            to_redo.append(result.id)
    if records:
        log.info(f"Patterns or metrics changed: applied to the stored output of {counted(len(records), 'run')}.")
    if to_redo:
        log.warning(f"patterns or metrics changed, but some output is gone: {counted(len(to_redo), 'run')} to redo.")
        records.append(Reset(to_redo))
    return records


def _judge_again(plan: Plan, point: Point, result: Ended, version: str, results: Path) -> Ended | None:
    """The result under today's rules, or None if its output is gone and the run must be made again.

    If the output cannot be read because a secret is missing, a result that was judged before is kept, and this raises
    InputError.
    """
    settings = plan.settings_of(point)
    if result.dir and judge.reads_output(settings.rules) and not (results / result.dir).is_dir():
        return None
    try:
        return judge.judge_readable(result, settings, version, plan.params(point), results, secrets.values(plan))
    except LinkError:
        return None
    except SecretError as error:
        if result.rules is None:
            return None
        raise InputError(
            f"patterns or metrics changed, but cannot be applied to {results / str(result.dir)}: {error}. "
            "Export the secrets as they were when it ran, or measure again with --fresh."
        ) from None
