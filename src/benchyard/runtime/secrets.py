"""A campaign's secrets on the controller's side: their values, and what must hold before anything runs."""

import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from benchyard.agent.files.masking import UnmaskingError
from benchyard.agent.files.secrets import SHORTEST, can_be_masked
from benchyard.agent.protocol.orders import RunOrder
from benchyard.control.runs import Run
from benchyard.errors import InputError
from benchyard.model.plan import Plan
from benchyard.store import unmasked
from benchyard.store.folder import explained
from benchyard.store.state import JournalState

log = logging.getLogger("benchyard")


def names(plan: Plan) -> set[str]:
    return {name for run_settings in plan.run_settings for name in run_settings.secrets}


def values(plan: Plan) -> dict[str, str]:
    """Those of the campaign's secrets that are set."""
    return {name: os.environ[name] for name in sorted(names(plan)) if name in os.environ}


def check(plan: Plan, runs: Sequence[Run]) -> None:
    """The secrets of the runs to be made must be set. Any run may print any secret, so all must be long enough."""
    check_settings(plan, {plan.points[run.point].run_settings for run in runs})


def check_settings(plan: Plan, positions: Collection[int]) -> None:
    """Like `check`, for runs that have the run settings at these positions."""
    for position in sorted(positions):
        for name in plan.run_settings[position].secrets:
            if name not in os.environ:
                raise InputError(f"the secret {name} is not set. Export it, then run again.")
    for name, value in values(plan).items():
        if positions and value.strip() and not can_be_masked(value):
            raise InputError(
                f"the secret {name} is shorter than {SHORTEST} characters, so it cannot be masked in output. "
                "Give it a longer value or, if it need not be hidden, set it under `env`."
            )


def check_needed(plan: Plan, journal_state: JournalState, runs: Sequence[Run], results: Path) -> None:
    """Check that the secrets which were masked in the files of needed runs can be put back."""
    to_make = {run.id for run in runs}
    needs = {need for run in runs for need in plan.points[run.point].needs}
    needed = {run_id for need in needs for run_id in plan.needed_ids(plan.needs[need])}
    for run_id in sorted(needed - to_make):
        result = journal_state.result(run_id)
        if result and result.status == "passed" and result.dir:
            try:
                with explained(results):
                    unmasked.patches_for(results, result.dir, values(plan))
            except UnmaskingError as error:
                raise _unusable(error, run_id) from None


def _unusable(error: UnmaskingError, run_id: str = "ID") -> InputError:
    advice = f"Export the value that it had, or make that run again with --rerun {run_id}."
    return InputError(f"other runs need a file that was masked: {error}. {advice}")


class NeededFolders:
    """Gives needed runs' folders their secrets back when they are first needed, and masks them again at the end."""

    def __init__(self, plan: Plan, results: Path) -> None:
        self._has_secrets = bool(names(plan))
        self._values = values(plan)
        self._results = results
        self._unmasked: set[str] = set()
        self._unmasked_needs: set[int] = set()  # by their positions in the plan
        self._has_warned = False

    def unmask_for(self, order: RunOrder) -> None:
        if not self._has_secrets:
            return
        for need, folders in order.get("needed_folders", {}).items():
            if need in self._unmasked_needs:
                continue
            for folder in folders:
                if folder not in self._unmasked:
                    self._unmask(folder)
            self._unmasked_needs.add(need)

    def _unmask(self, folder: str) -> None:
        try:
            with explained(self._results):
                problems = unmasked.unmask(self._results, folder, self._values)
        except UnmaskingError as error:
            raise _unusable(error) from None
        self._unmasked.add(folder)
        if problems and not self._has_warned:
            self._has_warned = True
            log.warning(f"{problems[0]}. Runs that read that log will find `*` in its place.")

    def mask_again(self, journal_state: JournalState) -> None:
        """Mask the folders again, unless queued runs may still read them. In that case a later controller does it."""
        if journal_state.open_count:
            return
        with explained(self._results):
            unmasked.mask_again(self._results, self._values)
