"""How a `run` ended, and the texts with which it closes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchyard.analysis.data.view import ResultsView
from benchyard.api.results import Results

if TYPE_CHECKING:
    from benchyard.runtime.context import HandOver


@dataclass(frozen=True)
class RunOutcome:
    """How a `run` ended."""

    results: Results
    selection: ResultsView  # only the runs that were asked for
    was_interrupted: bool
    is_rehearsal: bool
    hand_overs: Sequence["HandOver"] = ()  # after --submit: the leases that go on by themselves
    unsubmitted: str | None = None  # after --submit: the message about what has not been submitted

    @property
    def has_failed(self) -> bool:
        return self.selection.has_failed

    def answer(self, fit: int | None) -> list[str]:
        from benchyard.display import closing

        return closing.answer_lines(self.selection, fit)

    def table(self, fit: int | None) -> str:
        from benchyard.display import closing

        return closing.table_text(self.selection, fit)

    def messages(self, quiet: bool) -> list[str]:
        from benchyard.display import closing

        if self.hand_overs:
            return closing.submission_lines(self.selection, self.hand_overs, quiet)
        if self.is_rehearsal:
            return closing.rehearsal_lines(self.selection, self.was_interrupted, quiet)
        return closing.closing_lines(self.selection, self.was_interrupted, quiet)
