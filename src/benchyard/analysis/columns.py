"""Reading named columns of a CSV file that a run left."""

import io
import re
from collections.abc import Iterator, Sequence

from benchyard.analysis import output
from benchyard.analysis.numerals import MissingError, UnreadableError
from benchyard.errors import InputError, shorten
from benchyard.text import tables

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?", re.IGNORECASE)


def cells(path: output.Readable, names: Sequence[str], with_totals: bool) -> Iterator[list[str]]:
    """For each row that fills all these columns, their cells. A row of totals may be left out, if others precede it."""
    try:
        header = tables.find_header(_lines(path), path.name, dict.fromkeys(names, ()))
        if header is None:
            return
        for name in names:
            if name not in header.found:
                titles = shorten(output.printable(", ".join(header.titles)), 200)
                raise MissingError(f'{header.place}: the header has no column "{name}": {titles}')
        named = max(at for at, title in enumerate(header.titles, 1) if title)
        is_first = True
        for place, row in tables.read_rows(_lines(path), header):
            if not with_totals and not is_first and _TOTAL.fullmatch(next(filter(None, row))):
                continue
            # A short row may have been cut, and a long one split at a decimal comma.
            if len(row) < named or any(row[len(header.titles) :]):
                raise UnreadableError(f"{place}: the header has {len(header.titles)} cells, but this row {len(row)}")
            wanted = [row[header.found[name]] for name in names]
            if all(wanted):
                is_first = False
                yield wanted
    except InputError as error:
        raise UnreadableError(str(error).rstrip(".")) from None


def _lines(path: output.Readable) -> Iterator[str]:
    for block in output.blocks(path):
        yield from io.StringIO(block)
