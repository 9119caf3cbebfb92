"""What `Results` answers with."""

from collections.abc import Iterable, Sequence
from typing import Any

from benchyard.analysis.data.view import Row

# What a notebook shows of comparisons.
COMPARISON_FIELDS = ("task", "site", "params", "metric", "baseline", "ratio", "verdict", "message")


class Table(list[Row]):
    """A list of dicts, which a notebook shows as a table. `notes` are what a reader must know to trust them."""

    def __init__(self, rows: Iterable[Row] = (), notes: Iterable[str] = (), fields: Sequence[str] = ()) -> None:
        super().__init__(rows)
        self.notes = list(notes)
        self._fields = fields

    def to_pandas(self) -> Any:
        """A DataFrame, in which each parameter is a column."""
        from benchyard.analysis.export.formats import columns, needs_extra

        return needs_extra("pandas", "to_pandas").DataFrame(columns(self))

    def _repr_html_(self) -> str:
        from benchyard.analysis.report.notebook import listing

        return listing(self, self._fields, self.notes)
